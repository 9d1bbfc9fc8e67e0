//! Logs, traces and metrics for the hub and the agent.
