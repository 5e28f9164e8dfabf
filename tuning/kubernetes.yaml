# One server with its own CPUs and huge pages. It needs:
# - the image of tuning/Containerfile, named below, where the nodes can pull it;
# - kubectl create secret generic slotwise --from-literal=secret.conf="requirepass $(openssl rand -hex 24)"
# - on each node, tuning/seccomp.json as /var/lib/kubelet/seccomp/slotwise.json, vm.nr_hugepages of
#   1536 or more, and a kubelet with cpuManagerPolicy: static.

apiVersion: v1
kind: Service
metadata:
  name: slotwise
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: slotwise
  ports:
    - { name: redis, port: 6379 }
    - { name: metrics, port: 9121 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: slotwise
spec:
  serviceName: slotwise
  # More would be unrelated servers. kubernetes-failover/ has replicas.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: slotwise
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slotwise
    spec:
      automountServiceAccountToken: false
      # The last snapshot must be written before SIGKILL.
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # RuntimeDefault refuses io_uring. With it the server works, on epoll.
        seccompProfile:
          type: Localhost
          localhostProfile: slotwise.json
      containers:
        - name: slotwise
          image: slotwise:0.1.0
          args:
            - /etc/slotwise/secret.conf
            - --appendonly yes
            - --maxmemory 3gb
            - --huge-pages reserved
            - --metrics-port 9121
          ports:
            - { name: redis, containerPort: 6379 }
            - { name: metrics, containerPort: 9121 }
          resources:
            # Whole CPUs, with no lower requests, get a cpuset of their own: one shard each.
            limits:
              cpu: 4
              # Huge pages hold only blocks of up to 8 KB, and do not count as memory. So each of
              # the two must be able to take all of maxmemory, until the mix of sizes is known.
              hugepages-2Mi: 3Gi
              memory: 4Gi
          # It fails while the data loads.
          readinessProbe:
            httpGet: { path: /health, port: metrics }
            periodSeconds: 5
          # It passes during a load, which a restart would only start over.
          livenessProbe:
            httpGet: { path: /health/live, port: metrics }
            periodSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secret, mountPath: /etc/slotwise, readOnly: true }
      volumes:
        - name: secret
          secret:
            secretName: slotwise
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            # A snapshot and an append-only file, and a second of each while it is replaced.
            storage: 20Gi
