{{- $taints := include "holdfast.isOn" (dict "values" .Values "key" "taintCovered") -}}
apiVersion: v1
kind: ServiceAccount
{{ include "holdfast.metadata" (dict "root" $ "name" "holdfast" "namespace" .Release.Namespace) }}
{{ include "holdfast.grant" (dict "root" $ "name" "holdfast") }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, watch{{ if or $taints .Values.drain.enabled }}, patch{{ end }}]
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    resources: [flowschemas]
    resourceNames: [holdfast]
    verbs: [get]
{{ include "holdfast.grant" (dict "root" $ "name" "holdfast-node-leases" "namespace" "kube-node-lease") }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, patch]
{{ include "holdfast.grant" (dict "root" $ "name" "holdfast" "namespace" "default") }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- if .Values.drain.enabled }}
{{ include "holdfast.grant" (dict "root" $ "name" "holdfast-drain") }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
{{ include "holdfast.grant" (dict "root" $ "name" "holdfast-drain" "namespace" .Release.Namespace) }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, patch, delete]
{{- end }}
