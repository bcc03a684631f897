{{/*
The agent's checks of the heartbeat's times against each other, which a schema cannot make. They
give only a warning, since the agent decides. A test holds the two to the same answers.
*/}}

{{/* A duration in milliseconds. Nothing for `auto`, or for a spelling that Go does not read. */}}
{{- define "holdfast.millis" -}}
{{- $text := nospace (toString .) }}
{{- if regexMatch "^([0-9]{1,4}(\\.[0-9]+)?(h|m|s)|[0-9]{1,9}ms)+$" $text }}
{{- (toDate "2006-01-02Z07:00" "1970-01-01Z" | dateModify $text).UnixMilli }}
{{- end }}
{{- end }}

{{/* Why the agent refuses this heartbeat section, or nothing. */}}
{{- define "holdfast.timingConflict" -}}
{{- $gracePeriod := .gracePeriod | default "auto" | replace "auto" "50s" }}
{{- $rideThrough := .rideThrough | default "auto" }}
{{- $maxCover := .maxCover | default "2m" }}
{{- with include "holdfast.millis" $gracePeriod }}
{{- $ride := eq $rideThrough "auto" | ternary (max 0 (sub . 7000) | toString) (include "holdfast.millis" $rideThrough) }}
{{- $cover := include "holdfast.millis" $maxCover }}
{{- if lt (int .) 5000 -}}
gracePeriod: {{ $gracePeriod }} leaves no time to renew
{{- else if and $ride (lt (sub . $ride) 2500) -}}
rideThrough: {{ $rideThrough }} does not fit in a grace period of {{ $gracePeriod }}
{{- else if and $ride $cover (le (add $cover $ride 1500) (int .)) -}}
maxCover: {{ $maxCover }} runs out before a renewal is due
{{- end }}
{{- end }}
{{- end }}

{{/* The first conflict in this config or its overrides, with its key, or nothing. */}}
{{- define "holdfast.configConflict" -}}
{{- $base := .heartbeat | default dict }}
{{- $found := "" }}
{{- with include "holdfast.timingConflict" $base }}
{{- $found = printf "config.heartbeat.%s" . }}
{{- end }}
{{- range $index, $override := .overrides }}
{{- with include "holdfast.timingConflict" (merge (dict) ($override.heartbeat | default dict) $base) }}
{{- $found = $found | default (printf "config.overrides[%d].heartbeat.%s" $index .) }}
{{- end }}
{{- end }}
{{- $found }}
{{- end }}
