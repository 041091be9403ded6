# Every setting, at its default. Only a broker is required.
#   sidecar check --config config/sidecar.yaml
#   sidecar serve --config config/sidecar.yaml
# SIDECAR_* variables override this file, and flags override both. Durations are in seconds, sizes in bytes.

host: 127.0.0.1        # any other address needs `auth`
# port: 8082           # 9443 with TLS
# socket: /run/sidecar/http.sock     # a Unix socket, in place of host and port
# state: /var/lib/sidecar            # idempotency keys and the spool
service_id: sidecar    # names this sidecar in audit records
log_level: info        # debug, info, warning or error

kafka:
  servers: [localhost:9092]
  delivery_timeout: 15               # before a 504; keep it above a leader election
  create_topics: false               # let the broker auto-create unknown topics
  transactional_id_prefix: sidecar   # for ?atomic=true
  properties:                        # librdkafka's own settings
    # security.protocol: SASL_SSL
    # sasl.mechanism: SCRAM-SHA-512
    # sasl.username: orders          # and SIDECAR_KAFKA_PROPERTIES_SASL_PASSWORD
    # ssl.ca.location: /etc/kafka/ca.pem
    # compression.type: lz4
  # property_files: {sasl.password: /var/run/secrets/kafka/password}  # followed as they change
  # token_file: /var/run/secrets/kafka/token
  # iam: msk                         # or gcp; each needs the extra of that name. See docs/managed-services.md
  # aws_region: eu-west-1            # if the brokers' names do not tell it
  oauth:
    # token_url: https://login.example.com/oauth2/token
    # client_id: orders
    # client_secret:                 # better as SIDECAR_KAFKA_OAUTH_CLIENT_SECRET
    # client_secret_file:
    # scope:
    # audience:
    # ca_file:                       # the issuer's authority

registry:
  # url: http://localhost:8081       # or several, with commas between
  # context: .team
  # username: orders                 # or a token, or a file that holds one
  # password:                        # better as SIDECAR_REGISTRY_PASSWORD
  # token:
  # token_file: /var/run/secrets/registry/token
  # username_file:                   # every file is followed as it changes
  # password_file: /var/run/secrets/registry/password
  oauth:
    # token_url: https://login.example.com/oauth2/token
    # client_id: orders
    # client_secret:                 # better as SIDECAR_REGISTRY_OAUTH_CLIENT_SECRET
    # client_secret_file:
    # scope:
    # audience:
    # ca_file:                       # the issuer's authority
  # headers: {target-sr-cluster: lsrc-123}
  # header_files: {X-Api-Key: /var/run/secrets/registry/api-key}
  # ca_file: /etc/registry/ca.pem
  # cert_file: /etc/registry/client.pem
  # key_file: /etc/registry/client.key
  timeout: 5

# schemas: /etc/sidecar/schemas      # files such as orders-value.v2.id13.avsc

pulsar:                              # in place of kafka, registry and schemas; see docs/pulsar.md
  # url: pulsar://localhost:6650
  # admin_url: http://localhost:8080
  # admin_hosts: ["*.pulsar.svc"]    # other hosts that an admin redirect may take the token to
  # token:
  # token_file: /var/run/secrets/pulsar/token
  oauth:
    # token_url: https://login.example.com/oauth2/token
    # client_id: orders
    # client_secret:                 # better as SIDECAR_PULSAR_OAUTH_CLIENT_SECRET
    # client_secret_file:
    # scope:
    # audience:
    # ca_file:                       # the issuer's authority
  # ca_file: /etc/pulsar/ca.pem
  # cert_file: /etc/pulsar/client.pem
  # key_file: /etc/pulsar/client.key
  # listener_name: internal
  timeout: 5                         # for an admin call, or for connecting a producer
  delivery_timeout: 15
  max_message_bytes: 5242880         # the brokers' maxMessageSize
  batch_bytes: 131072
  mix_keys: false                    # true is faster, but breaks Key_Shared subscriptions
  allow_duplicates: false            # write to topics that have deduplication off
  connections_per_broker: 8
  max_producers: 1000
  producer_idle_timeout: 60

topic_defaults:
  framing: confluent                 # or header, fingerprint, embedded, auto
  # key_format: json                 # or string, binary; when the request names none and there is no key subject
  # value_format: json               # when the request names none and the topic has no value subject
  allow_schemaless: false            # take schemaless values although the topic has a schema
  auto_register: false               # register new schema text from requests
  absent_value: refuse               # or tombstone
  unknown_fields: refuse             # or ignore
  # bytes_encoding: base64           # or avro: how strings are read for Avro bytes and decimals
  null_collections: refuse           # or empty: take null for an Avro array or map, as Go sends it
  check_times: true                  # refuse a time that looks as if it were in another unit
  check_formats: true                # enforce JSON Schema's `format`
  # dead_letter: orders-dead         # where a record that does not fit goes, in place of a refusal
  spool: false                       # answer 202 once the records are on disk; needs `state`
  # key_field: /order/id             # on /events: the member of a value that is its key
  copy_headers: []                   # on /events: HTTP headers that reach the record
  latest_max_age: 0                  # 0 asks the registry on every unpinned request
  key_latest_max_age: 30
  # value_schema_version: 1          # for requests that name no schema
  # key_schema_version: 1
  key_subject_strategy: topic_name   # or record_name, topic_record_name
  value_subject_strategy: topic_name

topics:                              # the same settings, for one topic
  # clicks:
  #   value_format: json

tls:                                 # the files are reloaded when they change
  # cert_file: /etc/tls/tls.crt
  # key_file: /etc/tls/tls.key
  # client_ca_file: /etc/tls/ca.crt  # callers must then present a certificate

auth:                                # see docs/security.md
  # none: true                       # or `auth: none`: opens any address to anyone
  # jwt:
  #   jwks_url: https://login.example.com/keys   # or key_file
  #   key_file: /etc/jwt/public.pem
  #   issuer: https://login.example.com
  #   audience: [sidecar]
  #   scope: kafka:w
  #   clock_skew: 60
  #   jwks_refresh: 300
  #   jwks_ca_file: /etc/jwt/ca.pem
  #   jwks_allow_http: false
  # rules:                           # who may write what; without rules, every caller may write every topic
  #   - client_id: orders-*          # or subject, or certificate
  #     topics: [orders, orders.*]
  # admins:
  #   - subject: operator
  # rate_limit:                      # for each caller
  #   requests_per_second: 1000
  #   records_per_second: 50000

management:                          # a second listener, for probes and metrics only
  # port: 8083
  host: 0.0.0.0

limits:
  max_memory_bytes: 209715200        # of the whole process; raise it for more connections, or more in flight
  max_body_bytes: 16777216
  max_records: 10000
  max_elements: 500000
  max_schema_bytes: 1048576
  max_connections: 2048
  # max_requests_in_flight: 2000     # these three shorten the queue, which memory alone bounds by default
  # max_records_in_flight: 40000
  # max_bytes_in_flight: 41943040
  body_timeout: 30
  idle_timeout: 120
  max_cached_schemas: 1000

idempotency:                         # see docs/delivery.md
  max_age: 3600                      # how long a key is kept
  max_bytes: 16777216                # of memory
  max_disk_bytes: 2147483648         # of disk: about 7 million one-record answers
  # redis_url: redis://redis:6379/0  # shares keys among replicas; needs the `redis` extra
  # redis_password_file:             # followed as it changes

spool:
  max_bytes: 4294967296

audit:
  target: none                       # or log, or topic
  topic: sidecar-audit
