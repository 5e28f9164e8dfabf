# Gives each pod a name that outlives its address.
apiVersion: v1
kind: Service
metadata:
  name: slotwise-ha-pods
spec:
  clusterIP: None
  # A replica is ready only after its first sync, and the sentinels must meet before any server starts.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: slotwise-ha }
  ports:
    - { name: redis, port: 6379 }
    - { name: sentinel, port: 26379 }
---
# Only sentinels are behind it, since a Service cannot follow the primary.
apiVersion: v1
kind: Service
metadata:
  name: slotwise-ha
spec:
  selector: { app.kubernetes.io/name: slotwise-ha }
  ports:
    - { name: sentinel, port: 26379 }
---
# A failover needs two of the three sentinels.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slotwise-ha
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: slotwise-ha }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: slotwise-ha
spec:
  serviceName: slotwise-ha-pods
  # The script knows this number too.
  replicas: 3
  # No server starts until two sentinels answer, so the first pod cannot be waited for.
  podManagementPolicy: Parallel
  # In an update, the sentinels must see a new replica before the next pod goes.
  minReadySeconds: 20
  selector:
    matchLabels: { app.kubernetes.io/name: slotwise-ha }
  template:
    metadata:
      labels: { app.kubernetes.io/name: slotwise-ha }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 300
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: { app.kubernetes.io/name: slotwise-ha }
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        # With it the server runs on epoll. ../kubernetes.yaml shows how to allow io_uring.
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: slotwise
          command: [bash, /scripts/member, server, --maxmemory, 1gb]
          env: &env
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - { name: DOMAIN, value: slotwise-ha-pods.$(NAMESPACE).svc }
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: slotwise-ha, key: password } }
          ports:
            - { name: redis, containerPort: 6379 }
            - { name: metrics, containerPort: 9121 }
          resources:
            # docs/containers.md says how much memory a maxmemory needs.
            limits: { cpu: 2, memory: 2Gi }
          # The server may wait for the sentinels, or for a failover, before it starts.
          startupProbe:
            httpGet: { path: /health/live, port: metrics }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /health, port: metrics }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: metrics }
          # In both containers, so that the sentinel stays until the primary has moved.
          lifecycle: &lifecycle
            preStop:
              exec: { command: [bash, /scripts/member, hand-over] }
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: &mounts
            - { name: data, mountPath: /data }
            - { name: scripts, mountPath: /scripts, readOnly: true }
        - name: sentinel
          image: slotwise
          command: [bash, /scripts/member, sentinel]
          env: *env
          ports:
            - { name: sentinel, containerPort: 26379 }
            - { name: watch-metrics, containerPort: 9122 }
          resources:
            limits: { cpu: 250m, memory: 128Mi }
          readinessProbe:
            httpGet: { path: /health, port: watch-metrics }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: watch-metrics }
            initialDelaySeconds: 60
          lifecycle: *lifecycle
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - name: scripts
          configMap: { name: slotwise-ha }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
