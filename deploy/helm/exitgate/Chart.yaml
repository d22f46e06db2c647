apiVersion: v2
name: exitgate
description: An egress policy proxy with secret injection for AI agents
type: application
version: 0.1.0
appVersion: "0.1.0"
# For native sidecars.
kubeVersion: ">=1.29.0-0"
