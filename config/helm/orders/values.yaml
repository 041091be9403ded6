image: registry.example.com/orders:1.0.0

sidecar:
  mode: sidecar
  image: registry.example.com/sidecar:0.1.0
  config:
    kafka:
      servers: [kafka:9092]
    registry:
      url: http://schema-registry:8081
