{{- /* Outside kube-system, GKE admits pods with a system-* priority class only if the namespace has a quota for that class. */}}
{{- if hasPrefix "system-" .Values.priorityClassName }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "goodput.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "goodput.labels" . | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
