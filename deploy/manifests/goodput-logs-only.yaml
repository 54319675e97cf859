# Generated from the Helm chart by deploy/render-manifests. The agents cannot start until you create their token:
#   kubectl -n goodput create secret generic goodput-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: goodput
  labels:
    # The agent mounts host paths, which the baseline and restricted Pod Security levels forbid.
    pod-security.kubernetes.io/enforce: privileged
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
    state-dir: /var/lib/goodput
    token-file: /etc/goodput/token/token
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
    # maxSurge is 0 because only one agent at a time can use a node's state directory.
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
        checksum/config: "7b6f637f31aa6ff0da2f4c10ea8b1ce83aa90c8251a1b01379e53e7f3750d4fa"
    spec:
      serviceAccountName: goodput
      automountServiceAccountToken: false
      # A Service named goodput would otherwise inject GOODPUT_* variables, the prefix of the agent's settings.
      enableServiceLinks: false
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
          # Settings are environment variables, not flags, so that `goodput doctor` in this container sees them
          # too.
          env:
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: GOODPUT_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOODPUT_CONFIG, value: /etc/goodput/config/goodput.yaml}
            - {name: GOODPUT_LISTEN, value: "0.0.0.0:9477"}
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
            # Root owns the pod logs, the kubelet's socket and the state directory.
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
      volumes:
        - {name: state, hostPath: {path: "/var/lib/goodput", type: DirectoryOrCreate}}
        - {name: config, configMap: {name: goodput}}
        - {name: token, secret: {secretName: goodput-token, defaultMode: 256}}
        - {name: pod-logs, hostPath: {path: "/var/log/pods", type: Directory}}
