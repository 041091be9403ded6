# An application's own chart, with the sidecar in its pod:
#   helm install orders config/helm/orders --dependency-update
apiVersion: v2
name: orders
version: 1.0.0
dependencies:
  - name: sidecar
    version: "*"
    repository: file://../sidecar
