# An application whose sidecar spools, for Kubernetes 1.29 or later. See docs/delivery.md.
# Each pod has a volume that outlives it. After scaling down, a volume may still hold records: scale up again,
# or mount it in another pod and run `sidecar spool drain`. Delete a claim only once its spool is empty.
# Change the two images and the two addresses, then: kubectl apply -f config/kubernetes-spool.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-sidecar
data:
  sidecar.yaml: |
    # The produce listener stays on 127.0.0.1:8082, which only this pod's containers can reach.
    service_id: orders
    state: /var/lib/sidecar/state
    topics:
      orders: {spool: true}
    management:
      port: 8081
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: orders
spec:
  replicas: 2
  serviceName: orders
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: orders
  template:
    metadata:
      labels:
        app: orders
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      # The application stops first, out of this same allowance. Then the sidecar needs up to 22 s:
      # its delivery timeout of 15 s, and 7 s more.
      terminationGracePeriodSeconds: 60
      # Otherwise a Service named sidecar-* sets SIDECAR_* variables.
      enableServiceLinks: false
      securityContext:
        fsGroup: 10001 # lets the sidecar make its folder on the volume
        fsGroupChangePolicy: OnRootMismatch # so that the folder stays private
      initContainers:
        - name: sidecar
          image: registry.example.com/sidecar:0.1.0
          restartPolicy: Always # makes it a sidecar: up before the application, and down after it
          args: [serve, --config, /etc/sidecar/sidecar.yaml]
          env:
            - name: SIDECAR_KAFKA
              value: kafka:9092
            - name: SIDECAR_REGISTRY
              value: http://schema-registry:8081
          ports:
            - name: management
              containerPort: 8081
          startupProbe:
            httpGet: {path: /health/readiness, port: management}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health/liveness, port: management}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /health/readiness, port: management}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: sidecar-config, mountPath: /etc/sidecar, readOnly: true}
            - {name: sidecar-state, mountPath: /var/lib/sidecar}
            - {name: sidecar-tmp, mountPath: /tmp} # Protobuf schemas are compiled here
      containers:
        - name: app
          image: registry.example.com/orders:1.0.0
          env:
            - name: PRODUCER_URL
              value: http://127.0.0.1:8082/producers
      volumes:
        - name: sidecar-config
          configMap: {name: orders-sidecar}
        - name: sidecar-tmp
          emptyDir: {sizeLimit: 64Mi}
  volumeClaimTemplates:
    - metadata:
        name: sidecar-state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi} # spool.max_bytes and idempotency.max_disk_bytes, with room to spare
