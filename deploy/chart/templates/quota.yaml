{{- if .Values.criticalPodQuota -}}
apiVersion: v1
kind: ResourceQuota
{{ include "holdfast.metadata" (dict "name" "holdfast" "namespace" .Release.Namespace) }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]
{{- end }}
