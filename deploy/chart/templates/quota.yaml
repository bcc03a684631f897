{{- $class := include "holdfast.priorityClass" . -}}
{{- if and .Values.criticalPodQuota $class -}}
apiVersion: v1
kind: ResourceQuota
{{ include "holdfast.metadata" (dict "root" $ "name" "holdfast" "namespace" .Release.Namespace) }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ $class | quote }}]
{{- end }}
