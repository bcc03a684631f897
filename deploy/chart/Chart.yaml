apiVersion: v2
name: holdfast
description: Keeps healthy nodes Ready through control-plane outages, and drains them fast
type: application
version: 0.1.0
appVersion: "0.1.0"
# The admission policies need the node's name in ServiceAccount tokens.
kubeVersion: ">=1.30.0-0"
