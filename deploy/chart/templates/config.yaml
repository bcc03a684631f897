{{- $config := deepCopy .Values.config }}
{{- if not .Values.drain.enabled }}
{{- range append ($config.overrides | default list) $config }}
{{- if (.drain | default dict).enabled }}
{{- fail "the config switches the drain on, but drain.enabled=false removes its rights" }}
{{- end }}
{{- end }}
{{- $_ := set $config "drain" (set ($config.drain | default dict) "enabled" false) }}
{{- end }}
{{- range $key := list "reconnectKubelet" "taintCovered" }}
{{- if not (include "holdfast.isOn" (dict "values" $.Values "key" $key)) }}
{{- range append ($config.overrides | default list) $config }}
{{- if get (.heartbeat | default dict) $key }}
{{- fail (printf "the config switches %s on, but heartbeat.%s=false removes its rights" $key $key) }}
{{- end }}
{{- end }}
{{- $_ := set $config "heartbeat" (set ($config.heartbeat | default dict) $key false) }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
{{ include "holdfast.metadata" (dict "root" $ "name" "holdfast" "namespace" .Release.Namespace) }}
data:
  config.yaml: |
    # Every key is optional. Running agents reload this file.
    {{- with $config }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
