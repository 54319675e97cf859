{{/* The base name of the release's objects. It is cut to 54 characters so that, with the longest suffix, it fits in 63. */}}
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

{{/* Non-empty if the agents share jobs through Goodput custom resources, and empty otherwise. */}}
{{- define "goodput.usesResource" -}}
{{- if and .Values.exchange (not .Values.logsOnly) (not (index .Values.config "exchange-dir")) }}yes{{ end }}
{{- end }}

{{/* The agent's configuration file: the `config` value, plus the keys that must match the pod's mounts and permissions. */}}
{{- define "goodput.config" -}}
{{- $values := .Values -}}
{{- $setBy := dict
  "listen" "`listenAddress` and `port`" "node-name" "the name of the node" "state-dir" "`hostPaths.state`" "no-state" "`hostPaths.state`"
  "profiles" "`profiles`" "kubernetes" "`logsOnly`" "no-exchange" "`exchange`" "pod-volumes" "`podVolumes`"
  "token-file" "`token`" "insecure-no-token" "`token.insecureDisable`" "tls-cert" "`tlsSecret`" "tls-key" "`tlsSecret`"
  "cgroup-root" "the pod's mounts" "pod-resources-socket" "`hostPaths.kubelet`" "lease-namespace" "the release's namespace" -}}
{{- range $key, $_ := $values.config }}
  {{- with index $setBy $key }}
    {{- fail (printf "remove config.%s: the chart sets it from %s" $key .) }}
  {{- end }}
{{- end }}
{{- if and $values.logsOnly $values.podVolumes }}
  {{- fail "podVolumes needs access to the API server, but logsOnly disables that access: turn one off" }}
{{- end }}
{{- $chartConfig := dict "state-dir" "/var/lib/goodput" }}
{{- if not $values.logsOnly }}
  {{- $chartConfig = merge $chartConfig (dict "kubernetes" true "cgroup-root" "/host/cgroup") }}
  {{- if not $values.exchange }}{{ $_ := set $chartConfig "no-exchange" true }}{{ end }}
{{- end }}
{{- if $values.podVolumes }}{{ $_ := set $chartConfig "pod-volumes" "/var/lib/kubelet/pods" }}{{ end }}
{{- if $values.profiles }}{{ $_ := set $chartConfig "profiles" "/etc/goodput/profiles" }}{{ end }}
{{- if $values.token.insecureDisable }}
  {{- $_ := set $chartConfig "insecure-no-token" true }}
{{- else }}
  {{- $_ := set $chartConfig "token-file" "/etc/goodput/token/token" }}
{{- end }}
{{- if $values.tlsSecret }}
  {{- $chartConfig = merge $chartConfig (dict "tls-cert" "/etc/goodput/tls/tls.crt" "tls-key" "/etc/goodput/tls/tls.key") }}
{{- end }}
{{- toYaml (merge $chartConfig $values.config) }}
{{- end }}

{{/* The `affinity` value, with .requirement added to every nodeSelectorTerm, since a node need match only one term. */}}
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
