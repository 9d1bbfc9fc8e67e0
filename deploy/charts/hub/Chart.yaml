apiVersion: v2
name: roadstead-hub
description: The Roadstead hub, which delivers workloads to many clusters and reports their health
type: application
version: 0.1.0
appVersion: 0.1.0
