image:
  # What `cargo xtask image` calls it. Push it to your own registry, and name that here.
  repository: localhost/holdfast
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The config file, as in docs/config.md. Running agents reload it.
config: {}

heartbeat:
  # false switches off closing a stuck kubelet's connection, and removes CAP_NET_ADMIN.
  reconnectKubelet: true
  # false switches off the taint on a node that stays covered, and removes the right to set it.
  taintCovered: true

drain:
  # false switches the drain off, and removes the rights that only it needs.
  enabled: true

state:
  # Empty means an emptyDir: no init container runs as root, and a replaced pod forgets its state.
  hostPath: /var/lib/holdfast
  # true empties hostPath on every node and stops using it. Roll it out before uninstalling.
  erase: false

metrics:
  # Serves the status routes on the node's address. 0 leaves only the loopback port.
  port: 9848
  # These two need the Prometheus Operator.
  podMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For all three.
  labels: {}

log:
  format: text
  level: info

# No CPU limit: a throttled agent renews late.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 128Mi

# How many agents a rolling update replaces at a time. The kubelets renew alone meanwhile.
maxUnavailable: 10%

flowControl:
  # The share of each API server's concurrency that is set aside for renewals.
  shares: 20

# GKE admits system-node-critical pods outside kube-system only under a quota for that class.
criticalPodQuota: false

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podLabels: {}
podAnnotations: {}
