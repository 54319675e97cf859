# After installing, run `goodput doctor` in an agent's pod to check these settings.

image:
  # A released chart sets `repository` and `digest` to the released image.
  repository: localhost/goodput
  # The image tag. Defaults to the chart's appVersion. If you set a tag, `digest` is ignored.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The agent's settings. Each key is a flag from `goodput agent --help`, without the leading dashes. The chart
# rejects keys that it sets itself. For example:
#   label: [team, queue=kueue.x-k8s.io/queue-name]
#   exclude-namespaces: [kube-*]
#   gpu-price: {H100: 2.5}
#   peak-tflops: {V100: 125}
#   tag: {cluster: east}
config: {}

# Custom log profiles, as a map from file name to YAML text (see `goodput profile --help`). The agents pick up
# edits without a restart.
profiles: {}

otlp:
  # The OTLP endpoint for metrics and traces, such as http://collector:4318. Nothing is pushed if it is empty.
  # $(NODE_IP) expands to the IP address of the agent's node.
  endpoint: ""
  # Either http/protobuf or grpc.
  protocol: http/protobuf
  # The name of a Secret with headers for OTLP requests. Its key `headers` holds name=value,name=value.
  headersSecret: ""

# Creates a PrometheusRule with the recording and alerting rules. Requires the Prometheus Operator.
rules:
  enabled: false
  # Defaults to the release's namespace.
  namespace: ""
  # Labels that match your Prometheus's ruleSelector, such as {release: kube-prometheus-stack}.
  labels: {}

# Creates a ConfigMap with the dashboards, for Grafana's sidecar to load. The dashboards need the recording
# rules.
dashboards:
  enabled: false
  namespace: ""
  labels: {grafana_dashboard: "1"}

# Restricts the agents to reading /var/log/pods. They do not use the API server, share jobs with each other,
# see the host's processes or read GPUs.
logsOnly: false

# Lets the agents share multi-node jobs through Goodput objects. If false, they write nothing to the API
# server, and each agent reports only the part of a job that runs on its node.
exchange: true

# Lets a pod point the agent to a log file or to TensorBoard event files in one of the pod's volumes. This
# gives the agent access to the volumes of every pod on its node, including Secrets.
podVolumes: false

# Lets users with the view, edit or admin role in a namespace read that namespace's Goodput objects.
tenantAccess: true

nvml:
  # How the agent gets NVIDIA's NVML library and the GPU devices. No option reserves a GPU.
  #   runtime  NVIDIA's container runtime adds them
  #   nri      the GPU Operator's NRI plugin adds them
  #   host     the pod is privileged and mounts driverDir, as GKE requires
  #   none     GPUs are not read
  from: runtime
  # With `from: runtime`, the name of NVIDIA's RuntimeClass. Set it if NVIDIA's runtime is not the nodes'
  # default.
  runtimeClassName: ""
  # With `from: host`, the directory on the node that contains libnvidia-ml.so.1.
  driverDir: /home/kubernetes/bin/nvidia/lib64
  # The label that marks GPU nodes, as KEY or KEY=VALUE. If set, nodes without the label get a second
  # DaemonSet that does not ask for NVML or GPU devices.
  nodeLabel: ""
  # Reads MIG instances too. This adds CAP_SYS_ADMIN to the agent's container.
  mig: false

token:
  # Generates a random bearer token for the agents' port, and keeps it across upgrades. Tools that render the
  # chart without cluster access, such as Argo CD, cannot keep it. With those, set this to false and create
  # the Secret `<full name>-token` yourself, with the key `token`.
  create: true
  # Turns authentication off. Anyone who can reach the port can then read every job's figures and quoted log
  # lines.
  insecureDisable: false

# The name of a Secret of type kubernetes.io/tls. If set, the port accepts only TLS connections.
tlsSecret: ""

hostNetwork: false
# Defaults to 0.0.0.0, or to the node's IP address with hostNetwork. Use "::" in an IPv6 cluster.
listenAddress: ""
port: 9477

hostPaths:
  podLogs: /var/log/pods
  kubelet: /var/lib/kubelet
  # The agent's state directory, and the only host path that it writes to. Two releases must not share one.
  state: /var/lib/goodput

resources:
  requests: {cpu: 10m, memory: 96Mi}
  limits: {cpu: "1", memory: 512Mi}

# The agent tolerates every taint, because it has to run wherever a training job can.
tolerations:
  - operator: Exists
nodeSelector: {kubernetes.io/os: linux}
affinity: {}
# Do not choose a class above that of your training jobs: Kubernetes could preempt them to make room for the
# agent.
priorityClassName: ""
maxUnavailable: 10%

fullnameOverride: ""
podLabels: {}
podAnnotations: {}
# Linux capabilities to add to the agent's container, which has none by default. With SYS_PTRACE,
# DAC_READ_SEARCH, SETUID and SETGID it finds pods' TensorBoard event files with no annotation, and is as
# powerful as root on the node.
capabilities: []
# Extra environment variables, volumes and volume mounts for the agent.
env: []
volumes: []
volumeMounts: []
