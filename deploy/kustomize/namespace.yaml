apiVersion: v1
kind: Namespace
metadata:
  name: holdfast
  labels:
    # The host's network and a host path each rule out the baseline level.
    pod-security.kubernetes.io/enforce: privileged
