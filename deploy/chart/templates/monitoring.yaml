{{- /* `prometheus` and `grafana` are symbolic links to the directories next to the chart. A packaged chart has copies. */}}
{{- if .Values.rules.enabled }}
{{- $groups := list }}
{{- range $path, $_ := .Files.Glob "prometheus/*.yaml" }}
  {{- $groups = concat $groups ($.Files.Get $path | fromYaml).groups }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "goodput.fullname" . }}
  namespace: {{ .Values.rules.namespace | default .Release.Namespace }}
  labels:
    {{- merge (include "goodput.labels" . | fromYaml) .Values.rules.labels | toYaml | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "goodput.fullname" . }}-grafana
  namespace: {{ .Values.dashboards.namespace | default .Release.Namespace }}
  labels:
    {{- merge (include "goodput.labels" . | fromYaml) .Values.dashboards.labels | toYaml | nindent 4 }}
data:
  {{- range $path, $_ := .Files.Glob "grafana/*.json" }}
  {{- /* Grafana's sidecar puts the files of all ConfigMaps into one directory, so the prefix avoids name clashes. */}}
  goodput-{{ base $path }}: |
    {{- $.Files.Get $path | trim | nindent 4 }}
  {{- end }}
{{- end }}
