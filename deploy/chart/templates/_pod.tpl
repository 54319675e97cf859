{{/* The pod template of one DaemonSet. .root is the chart's context. .set describes the DaemonSet: its
`component` label, its source of NVML (`nvml`), and an optional node affinity `requirement`. */}}
{{- define "goodput.pod" -}}
{{- $values := .root.Values }}
{{- $name := include "goodput.fullname" .root }}
{{- $nvml := .set.nvml }}
{{- $mig := and $values.nvml.mig (ne $nvml "none") }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $values.tlsSecret) -}}
metadata:
  labels:
    {{- include "goodput.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .set.component }}
    {{- with $values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations:
    goodput.dev/ignore: "true"
    checksum/config: {{ include "goodput.config" .root | sha256sum | quote }}
    {{- if eq $nvml "nri" }}
    nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all
    {{- end }}
    {{- with $values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  serviceAccountName: {{ $name }}
  automountServiceAccountToken: {{ not $values.logsOnly }}
  # A Service named goodput would otherwise inject GOODPUT_* variables, the prefix of the agent's settings.
  enableServiceLinks: false
  {{- if not $values.logsOnly }}
  hostPID: true
  {{- end }}
  {{- if $values.hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  {{- if and (eq $nvml "runtime") $values.nvml.runtimeClassName }}
  runtimeClassName: {{ $values.nvml.runtimeClassName }}
  {{- end }}
  {{- with $values.priorityClassName }}
  priorityClassName: {{ . }}
  {{- end }}
  terminationGracePeriodSeconds: 45
  {{- with $values.image.pullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $values.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $values.nodeSelector }}
  nodeSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with include "goodput.affinity" (dict "affinity" $values.affinity "requirement" .set.requirement) }}
  affinity: {{- . | nindent 4 }}
  {{- end }}
  containers:
    - name: agent
      image: {{ include "goodput.image" .root | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: [agent]
      # Settings are environment variables, not flags, so that `goodput doctor` in this container sees them
      # too.
      env:
        - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        - {name: GOODPUT_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: GOODPUT_CONFIG, value: /etc/goodput/config/goodput.yaml}
        {{- $address := $values.listenAddress | default (ternary "$(NODE_IP)" "0.0.0.0" $values.hostNetwork) }}
        - {name: GOODPUT_LISTEN, value: "{{ $address }}:{{ $values.port }}"}
        {{- if eq $nvml "runtime" }}
        - {name: NVIDIA_VISIBLE_DEVICES, value: all}
        - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
        {{- if $mig }}
        - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
        {{- end }}
        {{- else if eq $nvml "host" }}
        - {name: GOODPUT_NVML_LIB, value: /host/nvidia/libnvidia-ml.so.1}
        {{- end }}
        {{- with $values.otlp.endpoint }}
        - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
        - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ $values.otlp.protocol }}}
        {{- end }}
        {{- with $values.otlp.headersSecret }}
        - {name: OTEL_EXPORTER_OTLP_HEADERS, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: headers}}}
        {{- end }}
        {{- with $values.env }}{{ toYaml . | nindent 8 }}{{ end }}
      ports:
        - {name: http, containerPort: {{ $values.port }}}
      startupProbe:
        httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 150
      livenessProbe:
        httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
        periodSeconds: 30
        timeoutSeconds: 10
      readinessProbe:
        httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
        periodSeconds: 10
        timeoutSeconds: 10
      {{- with $values.resources }}
      resources: {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        # Root owns the pod logs, the kubelet's socket and the state directory.
        runAsUser: 0
        runAsGroup: 0
        readOnlyRootFilesystem: true
        {{- if eq $nvml "host" }}
        privileged: true
        {{- else }}
        {{- $added := concat $values.capabilities (ternary (list "SYS_ADMIN") list $mig) | uniq }}
        {{- /* Kubernetes rejects allowPrivilegeEscalation: false in a container that has SYS_ADMIN. */}}
        allowPrivilegeEscalation: {{ has "SYS_ADMIN" $added }}
        seccompProfile: {type: RuntimeDefault}
        capabilities:
          drop: [ALL]
          {{- with $added }}
          add: {{ toJson . }}
          {{- end }}
        {{- end }}
      volumeMounts:
        - {name: state, mountPath: /var/lib/goodput}
        - {name: config, mountPath: /etc/goodput/config, readOnly: true}
        {{- if not $values.token.insecureDisable }}
        - {name: token, mountPath: /etc/goodput/token, readOnly: true}
        {{- end }}
        {{- if $values.tlsSecret }}
        - {name: tls, mountPath: /etc/goodput/tls, readOnly: true}
        {{- end }}
        {{- if $values.profiles }}
        - {name: profiles, mountPath: /etc/goodput/profiles, readOnly: true}
        {{- end }}
        - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
        {{- if not $values.logsOnly }}
        - {name: cgroups, mountPath: /host/cgroup, readOnly: true, recursiveReadOnly: IfPossible}
        {{- end }}
        {{- if ne $nvml "none" }}
        - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: gpu-release, mountPath: /run/goodput, readOnly: true}
        {{- end }}
        {{- if eq $nvml "host" }}
        - {name: driver, mountPath: /host/nvidia, readOnly: true, mountPropagation: HostToContainer}
        {{- end }}
        {{- if $values.podVolumes }}
        - {name: pod-volumes, mountPath: /var/lib/kubelet/pods, readOnly: true, mountPropagation: HostToContainer}
        {{- end }}
        {{- with $values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - {name: state, hostPath: {path: {{ quote $values.hostPaths.state }}, type: DirectoryOrCreate}}
    - {name: config, configMap: {name: {{ $name }}}}
    {{- if not $values.token.insecureDisable }}
    - {name: token, secret: {secretName: {{ $name }}-token, defaultMode: 256}}
    {{- end }}
    {{- with $values.tlsSecret }}
    - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 256}}
    {{- end }}
    {{- if $values.profiles }}
    - {name: profiles, configMap: {name: {{ $name }}-profiles}}
    {{- end }}
    - {name: pod-logs, hostPath: {path: {{ quote $values.hostPaths.podLogs }}, type: Directory}}
    {{- if not $values.logsOnly }}
    - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
    {{- end }}
    {{- if ne $nvml "none" }}
    - {name: pod-resources, hostPath: {path: "{{ $values.hostPaths.kubelet }}/pod-resources", type: Directory}}
    - {name: gpu-release, hostPath: {path: /run/goodput, type: DirectoryOrCreate}}
    {{- end }}
    {{- if eq $nvml "host" }}
    # DirectoryOrCreate lets the agent start before the NVIDIA driver is installed.
    - {name: driver, hostPath: {path: {{ quote $values.nvml.driverDir }}, type: DirectoryOrCreate}}
    {{- end }}
    {{- if $values.podVolumes }}
    - {name: pod-volumes, hostPath: {path: "{{ $values.hostPaths.kubelet }}/pods", type: Directory}}
    {{- end }}
    {{- with $values.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
