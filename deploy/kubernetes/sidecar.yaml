# Outrigger beside an app, in one pod. Needs Kubernetes 1.29 or later. Set both images, and create the secret:
#
#   kubectl create secret generic outrigger --from-literal=OUTRIGGER_UPSTREAM_KEY=sk-...
apiVersion: v1
kind: ConfigMap
metadata:
  name: outrigger
data:
  outrigger.toml: |
    [server]
    # The kubelet and Prometheus cannot reach the pod's loopback. This port serves probes and metrics alone.
    metrics_listen = "0.0.0.0:9484"
    shutdown_grace = "60s"
    # This and max_memory are lowered to suit the container's memory limit.
    max_buffered = "256MiB"

    [idempotency]
    max_memory = "64MiB"

    [store]
    # Below the volume's size.
    max_size = "4GiB"

    [upstreams.openai]
    url = "https://api.openai.com/v1"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: outrigger-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 5Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: my-agent
spec:
  # One pod at a time holds the volume. For more replicas or rolling updates, use Redis: see docs/deploy.md.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: my-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: my-agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9484"
    spec:
      # 60 s for the app to stop, then shutdown_grace and 15 s for the gateway.
      terminationGracePeriodSeconds: 135
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        - name: outrigger
          image: registry.example/outrigger:0.1.0
          # This makes it a sidecar: it starts before the app, and is signalled only once the app has exited.
          restartPolicy: Always
          env:
            # In place of the image's 0.0.0.0, so that only this pod can use the key.
            - name: OUTRIGGER_LISTEN
              value: 127.0.0.1:8484
            - name: OUTRIGGER_CONFIG
              value: /etc/outrigger/outrigger.toml
            - name: OUTRIGGER_LOG_FORMAT
              value: json
          envFrom:
            - secretRef:
                name: outrigger
          ports:
            - name: metrics
              containerPort: 9484
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 3
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            # With no subPath, so that a changed ConfigMap reaches the running gateway.
            - name: outrigger-config
              mountPath: /etc/outrigger
              readOnly: true
            - name: outrigger-data
              mountPath: /data
      containers:
        - name: app
          image: registry.example/my-agent:1.0.0
          env:
            - name: OPENAI_BASE_URL
              value: http://127.0.0.1:8484/v1
            # The SDK insists on a key. The gateway replaces it.
            - name: OPENAI_API_KEY
              value: unused
      volumes:
        - name: outrigger-config
          configMap:
            name: outrigger
        - name: outrigger-data
          persistentVolumeClaim:
            claimName: outrigger-data
