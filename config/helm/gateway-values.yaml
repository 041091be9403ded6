# A shared gateway. Change the image, the addresses and the Secrets' names, then:
#   helm install events config/helm/sidecar --values config/helm/gateway-values.yaml
image: registry.example.com/sidecar:0.1.0

config:
  kafka:
    servers: [kafka:9092]
  registry:
    url: http://schema-registry:8081
  tls:
    cert_file: /etc/sidecar/tls/tls.crt
    key_file: /etc/sidecar/tls/tls.key
  auth:
    jwt:
      jwks_url: https://login.example.com/.well-known/jwks.json
      issuer: https://login.example.com
      audience: [sidecar]
    rules:
      - client_id: orders
        topics: [orders, "orders.*"]

env:
  - name: SIDECAR_IDEMPOTENCY_REDIS_URL
    valueFrom:
      secretKeyRef: {name: events-redis, key: url}

volumes:
  - name: tls
    secret: {secretName: events-tls}
volumeMounts:
  - {name: tls, mountPath: /etc/sidecar/tls, readOnly: true}
