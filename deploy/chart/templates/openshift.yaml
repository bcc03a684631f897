{{- if .Values.openshift -}}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
{{ include "holdfast.metadata" (dict "root" $ "name" "holdfast") }}
users: ["system:serviceaccount:{{ .Release.Namespace }}:holdfast"]
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowHostIPC: false
allowHostPID: false
allowHostNetwork: true
# On the host's network, the metrics port is a host port.
allowHostPorts: true
allowHostDirVolumePlugin: {{ not (empty .Values.state.hostPath) }}
volumes: [configMap, emptyDir, projected{{ if .Values.state.hostPath }}, hostPath{{ end }}]
allowedCapabilities: [{{ if include "holdfast.isOn" (dict "values" .Values "key" "reconnectKubelet") }}NET_ADMIN{{ end }}]
readOnlyRootFilesystem: true
seccompProfiles: [runtime/default]
# The pod names its own user, group and SELinux type, and its init container runs as root.
runAsUser: { type: RunAsAny }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
seLinuxContext: { type: RunAsAny }
{{- end }}
