# See docs/kubernetes.md.

# gateway: replicas behind a Service.
# sidecar: only a ConfigMap, and templates that add the container to a pod in your own chart.
mode: gateway

image: ""          # required: the one that you built from the Dockerfile

# sidecar.yaml, as in config/sidecar.yaml. The memory limit, the size of /tmp and the ports follow it.
config: {}

env: []            # for passwords, and SIDECAR_IDEMPOTENCY_REDIS_URL, from Secrets
volumes: []        # for certificates, keys and a schema folder
volumeMounts: []

cpu:
  request: 100m
  limit: "1"       # requests are handled on one thread

# A volume for each pod that outlives it, which the spool needs. A gateway then becomes a StatefulSet.
state:
  size: ""         # such as 8Gi, which holds spool.max_bytes and idempotency.max_disk_bytes at their defaults
  storageClass: ""

gateway:
  replicas: 2
  podAnnotations: {}
  podLabels: {}
  podSpec: {}      # such as imagePullSecrets, serviceAccountName, nodeSelector or tolerations
