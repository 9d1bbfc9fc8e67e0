apiVersion: v2
name: roadstead-agent
description: The Roadstead agent, which joins one cluster to a hub
type: application
version: 0.1.0
appVersion: 0.1.0
