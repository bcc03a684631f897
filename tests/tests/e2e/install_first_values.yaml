# The values of the first release, which `helm upgrade --reuse-values` keeps in place of the new ones.
image:
  repository: localhost/holdfast
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
config: {}
drain:
  enabled: true
state:
  hostPath: /var/lib/holdfast
  erase: false
metrics:
  port: 9848
  podMonitor: false
  prometheusRule: false
  dashboard: false
  labels: {}
log:
  format: text
  level: info
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 128Mi
maxUnavailable: 10%
flowControl:
  shares: 20
criticalPodQuota: false
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podLabels: {}
podAnnotations: {}
