//! `roadstead-agent`: runs a hub's works on one cluster.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Context;
use clap::Parser;
use roadstead_agent::{daemon, options::Options};
use tracing_subscriber::EnvFilter;

/// kube logs every failed request, which the agent reports once and in context.
const QUIET_LIBRARIES: &str = "kube_client=off,kube_runtime=off";

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!(
                "error: {}",
                roadstead_agent::complaint::explain(error.as_ref())
            );
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(format!("{QUIET_LIBRARIES},{}", options.log));
    tracing_subscriber::fmt()
        .with_env_filter(filter.context("cannot read --log")?)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    // One thread for each core of a large node would cost memory and gain nothing.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(daemon::run(options));
    // A name lookup in flight must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
