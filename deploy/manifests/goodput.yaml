# Made from the chart by deploy/render-manifests. The agents start once they have a token:
#   kubectl -n goodput create secret generic goodput-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: goodput
  labels:
    # The other levels forbid host paths.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: goodputs.goodput.dev
spec:
  group: goodput.dev
  scope: Namespaced
  names: {kind: Goodput, singular: goodput, plural: goodputs}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Job, type: string, jsonPath: .status.job}
        - {name: Status, type: string, jsonPath: .status.status}
        - {name: Goodput, type: string, jsonPath: .status.percent}
        - {name: Step, type: integer, jsonPath: .status.currentStep}
        - {name: Interruptions, type: integer, jsonPath: .status.interruptionCount}
        - {name: Lost GPU-h, type: number, jsonPath: .status.lostGpuHours}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: GPUs, type: number, jsonPath: .status.gpus, priority: 1}
        - {name: Alerts, type: string, jsonPath: .status.alerts, priority: 1}
        - {name: Exporter, type: string, jsonPath: .status.exporter, priority: 1}
      schema:
        openAPIV3Schema:
          description: How much of a training job's time became progress. Only goodput's agents write it.
          type: object
          properties:
            digests:
              description: What the agents know of the job, in their own encoding.
              type: string
            status:
              description: The job's figures. They are written with the digests, so this is no subresource.
              type: object
              # Helm does not upgrade a definition, and later agents may say more.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                id: {type: string, description: The goodput.job.id of its series.}
                job: {type: string, description: The job's name.}
                status: {type: string, description: "Queued, Initializing, Training, Stalled, PendingRestart, Succeeded or Failed."}
                catchingUp: {type: boolean, description: "True while the agent has not read all of the job's logs, so that the other fields are of an earlier moment."}
                goodput: {type: number, description: "Productive time over all time, from 0 to 1."}
                percent: {type: string, description: The same for people.}
                currentStep: {type: integer, description: The last step reported.}
                interruptionCount: {type: integer, description: How often an attempt has died.}
                gpus: {type: number, description: The GPUs of its latest attempt.}
                lostGpuHours: {type: number, description: GPU time that did not become progress.}
                alerts: {type: string, description: "Those that fire, with commas between."}
                exporter: {type: string, description: The node whose agent exports the job.}
                asOf: {type: string, format: date-time, description: When these figures were worked out.}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: goodput
  namespace: goodput
  labels:
    app.kubernetes.io/name: goodput
    app.kubernetes.io/instance: "goodput"
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: goodput
  namespace: goodput
  labels:
    app.kubernetes.io/name: goodput
    app.kubernetes.io/instance: "goodput"
    app.kubernetes.io/version: "0.1.0"
data:
  goodput.yaml: |
    cgroup-root: /host/cgroup
    kubernetes: true
    state-dir: /var/lib/goodput
    token-file: /etc/goodput/token/token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: goodput
  labels:
    app.kubernetes.io/name: goodput
    app.kubernetes.io/instance: "goodput"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, jaxjobs, xgboostjobs, paddlejobs, mpijobs]
    verbs: [list, watch]
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
  - {apiGroups: [goodput.dev], resources: [goodputs], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: goodput-view
  labels:
    app.kubernetes.io/name: goodput
    app.kubernetes.io/instance: "goodput"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [goodput.dev], resources: [goodputs], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: goodput
  labels:
    app.kubernetes.io/name: goodput
    app.kubernetes.io/instance: "goodput"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: goodput}
subjects:
  - {kind: ServiceAccount, name: goodput, namespace: goodput}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: goodput
  namespace: goodput
  labels:
    app.kubernetes.io/name: goodput
    app.kubernetes.io/instance: "goodput"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: goodput
  namespace: goodput
  labels:
    app.kubernetes.io/name: goodput
    app.kubernetes.io/instance: "goodput"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: goodput}
subjects:
  - {kind: ServiceAccount, name: goodput, namespace: goodput}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: goodput
  namespace: goodput
  labels:
    app.kubernetes.io/name: goodput
    app.kubernetes.io/instance: "goodput"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: goodput
      app.kubernetes.io/instance: "goodput"
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    # No surge: a node's state folder takes one agent at a time.
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: goodput
        app.kubernetes.io/instance: "goodput"
        app.kubernetes.io/version: "0.1.0"
        app.kubernetes.io/component: agent
      annotations:
        goodput.dev/ignore: "true"
        checksum/config: "9ef017843bf47693b0a2144da5ab18d85f6a8c9e6780fb98e1d81d223584a2cc"
    spec:
      serviceAccountName: goodput
      automountServiceAccountToken: true
      # A Service named goodput would set GOODPUT_* variables.
      enableServiceLinks: false
      hostPID: true
      terminationGracePeriodSeconds: 45
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: agent
          image: "localhost/goodput:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [agent]
          # Variables and not flags, so that `goodput doctor` in this container sees the same settings.
          env:
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: GOODPUT_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOODPUT_CONFIG, value: /etc/goodput/config/goodput.yaml}
            - {name: GOODPUT_LISTEN, value: "0.0.0.0:9477"}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: http, containerPort: 9477}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTP}
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            limits:
              cpu: "1"
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 96Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The logs, the kubelet's socket and the state folder are root's.
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/goodput}
            - {name: config, mountPath: /etc/goodput/config, readOnly: true}
            - {name: token, mountPath: /etc/goodput/token, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: gpu-release, mountPath: /run/goodput, readOnly: true}
      volumes:
        - {name: state, hostPath: {path: "/var/lib/goodput", type: DirectoryOrCreate}}
        - {name: config, configMap: {name: goodput}}
        - {name: token, secret: {secretName: goodput-token, defaultMode: 256}}
        - {name: pod-logs, hostPath: {path: "/var/log/pods", type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: pod-resources, hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}}
        - {name: gpu-release, hostPath: {path: /run/goodput, type: DirectoryOrCreate}}
