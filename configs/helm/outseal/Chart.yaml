apiVersion: v2
name: outseal
description: One Outseal gateway for many agents, which a NetworkPolicy leaves no other way out.
type: application
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.25.0-0"
