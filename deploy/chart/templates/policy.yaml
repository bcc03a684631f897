{{- $taints := include "holdfast.isOn" (dict "values" .Values "key" "taintCovered") -}}
{{ include "holdfast.policy" (dict "root" $ "name" "holdfast-own-lease" "group" "coordination.k8s.io" "resource" "leases" "operations" "UPDATE" "namespace" "kube-node-lease") }}
    - expression: object.metadata.name == variables.node
      message: an agent may write only its own node's Lease
      reason: Forbidden
    - expression: |-
        {{- include "holdfast.sameMetadata" . | nindent 8 }} &&
        {{- include "holdfast.unchanged" (dict "path" "spec" "except" "k == 'renewTime'") | nindent 8 }}
      message: an agent may change only renewTime and the holdfast/ annotations
      reason: Forbidden
{{- if or $taints .Values.drain.enabled }}
{{ include "holdfast.policy" (dict "root" $ "name" "holdfast-own-node" "group" "" "resource" "nodes" "operations" "UPDATE") }}
    - expression: object.metadata.name == variables.node
      message: an agent may write only its own Node
      reason: Forbidden
    - expression: |-
        {{- include "holdfast.sameMetadata" . | nindent 8 }} &&
        {{- include "holdfast.sameOtherTaints" . | nindent 8 }} &&
        {{- if .Values.drain.enabled }}
        {{- include "holdfast.unchanged" (dict "path" "spec" "except" ($taints | empty | ternary "k == 'unschedulable'" "k in ['unschedulable', 'taints']")) | nindent 8 }}
      message: an agent may change only the cordon{{ if $taints }}, the taint holdfast/covered{{ end }} and the holdfast/ annotations
        {{- else }}
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        {{- include "holdfast.unchanged" (dict "path" "spec" "except" "k == 'taints'") | nindent 8 }}
      message: with the drain off, an agent cannot change anything but the taint holdfast/covered
        {{- end }}
      reason: Forbidden
{{- end }}
{{- if .Values.drain.enabled }}
{{ include "holdfast.policy" (dict "root" $ "name" "holdfast-drain-leases" "group" "coordination.k8s.io" "resource" "leases" "operations" "CREATE, UPDATE, DELETE" "namespace" .Release.Namespace) }}
    - expression: request.name.matches('^holdfast-(turn|slot|wait)-[0-9]+$')
      message: an agent may write only the drain's Leases here
      reason: Forbidden
    - expression: object == null || object.spec.?holderIdentity.orValue('') == variables.node
      message: an agent may hold a Lease only in its own node's name
      reason: Forbidden
{{- end }}
{{ include "holdfast.policy" (dict "root" $ "name" "holdfast-own-events" "group" "" "resource" "events" "operations" "CREATE") }}
    {{- /* dyn, since the type checker tries the Event of events.k8s.io too. */}}
    - expression: dyn(object).involvedObject.kind == 'Node' && dyn(object).involvedObject.name == variables.node
      message: an agent may post Events only about its own Node
      reason: Forbidden
