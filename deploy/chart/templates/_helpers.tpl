{{/* Leaves room for the longest suffix within a label's 63 characters. */}}
{{- define "goodput.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-goodput" .Release.Name) (contains "goodput" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "goodput.selector" -}}
app.kubernetes.io/name: goodput
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "goodput.labels" -}}
{{ include "goodput.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "goodput.image" -}}
{{- $image := .Values.image -}}
{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- if and $image.digest (not $image.tag) }}@{{ $image.digest }}{{ end }}
{{- end }}

{{/* Not empty if digests travel in the custom resource. */}}
{{- define "goodput.usesResource" -}}
{{- if and .Values.exchange (not .Values.logsOnly) (not (index .Values.config "exchange-dir")) }}yes{{ end }}
{{- end }}

{{/* The agent's configuration file: the operator's keys, and those that must match the pod's mounts and rights. */}}
{{- define "goodput.config" -}}
{{- $values := .Values -}}
{{- $setBy := dict
  "listen" "`listenAddress` and `port`" "node-name" "the node's own name" "state-dir" "`hostPaths.state`" "no-state" "`hostPaths.state`"
  "profiles" "`profiles`" "kubernetes" "`logsOnly`" "no-exchange" "`exchange`" "pod-volumes" "`podVolumes`"
  "token-file" "`token`" "insecure-no-token" "`token.insecureDisable`" "tls-cert" "`tlsSecret`" "tls-key" "`tlsSecret`"
  "cgroup-root" "its mounts" "pod-resources-socket" "`hostPaths.kubelet`" "lease-namespace" "the release's namespace" -}}
{{- range $key, $_ := $values.config }}
  {{- with index $setBy $key }}
    {{- fail (printf "remove config.%s: the chart sets it from %s" $key .) }}
  {{- end }}
{{- end }}
{{- if and $values.logsOnly $values.podVolumes }}
  {{- fail "podVolumes needs the API server, which logsOnly does without: turn one off" }}
{{- end }}
{{- $own := dict "state-dir" "/var/lib/goodput" }}
{{- if not $values.logsOnly }}
  {{- $own = merge $own (dict "kubernetes" true "cgroup-root" "/host/cgroup") }}
  {{- if not $values.exchange }}{{ $_ := set $own "no-exchange" true }}{{ end }}
{{- end }}
{{- if $values.podVolumes }}{{ $_ := set $own "pod-volumes" "/var/lib/kubelet/pods" }}{{ end }}
{{- if $values.profiles }}{{ $_ := set $own "profiles" "/etc/goodput/profiles" }}{{ end }}
{{- if $values.token.insecureDisable }}
  {{- $_ := set $own "insecure-no-token" true }}
{{- else }}
  {{- $_ := set $own "token-file" "/etc/goodput/token/token" }}
{{- end }}
{{- if $values.tlsSecret }}
  {{- $own = merge $own (dict "tls-cert" "/etc/goodput/tls/tls.crt" "tls-key" "/etc/goodput/tls/tls.key") }}
{{- end }}
{{- toYaml (merge $own $values.config) }}
{{- end }}

{{/* The operator's affinity, with .requirement added to each of its alternatives. */}}
{{- define "goodput.affinity" -}}
{{- $affinity := deepCopy .affinity }}
{{- with .requirement }}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity }}
  {{- range $terms }}
    {{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $.requirement) }}
  {{- end }}
  {{- $affinity = mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) }}
{{- end }}
{{- with $affinity }}{{ toYaml . }}{{ end }}
{{- end }}
