# What the heartbeat needs, for tests that do not install the chart.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-heartbeat}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-heartbeat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-heartbeat}
subjects:
  - {kind: ServiceAccount, namespace: holdfast, name: holdfast}
