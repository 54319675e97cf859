{{- $name := include "goodput.fullname" . }}
{{- $nvml := ternary "none" .Values.nvml.from .Values.logsOnly }}
{{- $sets := list (dict "name" $name "component" "agent" "nvml" $nvml) }}
{{- if and .Values.nvml.nodeLabel (ne $nvml "none") }}
  {{- $label := splitList "=" .Values.nvml.nodeLabel }}
  {{- $has := dict "key" (first $label) "operator" "Exists" }}
  {{- $lacks := dict "key" (first $label) "operator" "DoesNotExist" }}
  {{- with rest $label }}
    {{- $has = dict "key" (first $label) "operator" "In" "values" . }}
    {{- $lacks = dict "key" (first $label) "operator" "NotIn" "values" . }}
  {{- end }}
  {{- $_ := set (first $sets) "requirement" $has }}
  {{- $sets = append $sets (dict "name" (print $name "-no-gpu") "component" "agent-no-gpu" "nvml" "none" "requirement" $lacks) }}
{{- end }}
{{- range $set := $sets }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $set.name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "goodput.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "goodput.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $set.component }}
  updateStrategy:
    type: RollingUpdate
    # maxSurge is 0 because only one agent at a time can use a node's state directory.
    rollingUpdate: {maxUnavailable: {{ $.Values.maxUnavailable }}, maxSurge: 0}
  template:
    {{- include "goodput.pod" (dict "root" $ "set" $set) | nindent 4 }}
{{- end }}
