# Served as JSON at /openapi.json. Anchors share one set of responses among a dialect's routes.
# Code generators need a `type` beside each enum, a `format` for each integer, and every member of a reply
# listed, since Go's client refuses others. They pass over `if`, so it holds what only validators should see.
openapi: 3.1.0
info:
  title: sidecar
  version: 0.1.0
  description: |
    Publish to Kafka or Pulsar with one HTTP POST.

    On every produce route, 200 means that the broker acknowledged every record and 4xx that nothing was
    written. 503 means that nothing was written and the request is safe to repeat, 500 that only part was
    written, and 504 that a record's outcome is unknown. A spooled topic answers 202 once the records are
    safe on disk. The exceptions are a v3 stream, `records:batch` and `async=true`. 401 is always about the
    caller's credentials: when the sidecar's own login fails, the answer is 503.
    Bodies may be sent with `Content-Encoding: gzip`. Where `tls.client_ca_file` is set, callers need a certificate.
tags:
  - {name: light-4j}
  - {name: Events}
  - {name: Confluent v2, description: With the Strimzi bridge's additions.}
  - {name: Confluent v3}
  - {name: Operations, description: "The management listener serves the open probes and `/metrics` too."}
security: [{}, {bearer: []}]

paths:
  /producers/{topic}:
    parameters: [&topic {$ref: "#/components/parameters/topic"}]
    post:
      operationId: produce
      tags: [light-4j]
      summary: Write records to a topic
      parameters: &produceParameters
        - &dryRun {$ref: "#/components/parameters/dryRun"}
        - &atomic {$ref: "#/components/parameters/atomic"}
        - &idempotencyKey {$ref: "#/components/parameters/idempotencyKey"}
        - &traceparent {$ref: "#/components/parameters/traceparent"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ProduceRequest"}
            example: {valueFormat: json, records: [{key: a, value: {hello: world}}]}
      responses: &produceResponses
        "200":
          description: Every record was acknowledged, or passed a dry run.
          content: &produced {application/json: {schema: {$ref: "#/components/schemas/ProduceResponse"}}}
        "202": {description: &spooled "The records are safe in the spool, and have no positions yet.", content: *produced}
        <<: &produceErrors
          <<: &errors
            "400": &error {$ref: "#/components/responses/Error"}
            "401": *error
            "403": *error
            "404": *error
            "429": *error
            "500": *error
            "503": *error
          "408": *error
          "413": *error
          "415": *error
          "422": *error
          "504": *error
    get:
      operationId: describeTopic
      tags: [light-4j]
      summary: A topic's schemas, and a request that works as it is
      responses:
        "200":
          description: The latest schemas.
          content:
            application/json:
              schema:
                type: object
                required: [topic, key, value, example]
                properties:
                  topic: {type: string}
                  key: &maybeSchema {anyOf: [{$ref: "#/components/schemas/ShownSchema"}, {type: "null"}]}
                  value: *maybeSchema
                  example: {anyOf: [{$ref: "#/components/schemas/ProduceRequest"}, {type: "null"}]}
                  note: {type: string, description: Why there is no example.}
        <<: *errors
  /producers:
    post:
      operationId: produceToTopics
      tags: [light-4j]
      summary: Write records to several topics
      parameters: *produceParameters
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [batches]
              additionalProperties: false
              properties:
                batches: {type: array, minItems: 1, maxItems: 1000, items: {$ref: "#/components/schemas/TopicRequest"}}
      responses:
        "200":
          description: An answer for each batch, in order.
          content: &batchesProduced {application/json: {schema: {$ref: "#/components/schemas/BatchesResponse"}}}
        "202": {description: *spooled, content: *batchesProduced}
        <<: *produceErrors

  /events/{topic}:
    parameters: [*topic]
    post:
      operationId: publish
      tags: [Events]
      summary: Write the body as a value, or as several
      description: |
        JSON is one value, or with `split` one for each element of an array. NDJSON has one on each line. Text and
        bytes are for topics with no schema. Encoded Avro or Protobuf is one payload, with no framing.
        A CloudEvent may also come in binary mode, with `ce-` headers beside any of these.
      parameters:
        - {name: key, in: query, description: "Itself if the key may be a string, else the key's JSON.", schema: {type: string}}
        - {$ref: "#/components/parameters/eventPartition"}
        - {$ref: "#/components/parameters/split"}
        - {name: format, in: query, schema: {$ref: "#/components/schemas/Format"}}
        - {name: schemaId, in: query, schema: &natural {type: integer, format: int32, minimum: 0}}
        - {name: schemaVersion, in: query, description: "Without it, the latest.", schema: *natural}
        - {name: schemaSubject, in: query, schema: &queryName {type: string, minLength: 1, maxLength: 1000}}
        - {name: message, in: query, description: A Protobuf message's full name., schema: *queryName}
        - {name: bytesEncoding, in: query, description: How Avro bytes are spelled., schema: {type: string, enum: [base64, avro]}}
        - *dryRun
        - *atomic
        - *idempotencyKey
        - *traceparent
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/AnyJson"}, example: {hello: world}}
          application/x-ndjson: &text {schema: {type: string}}
          text/plain: *text
          application/octet-stream: &bytes {schema: {type: string, format: binary}}
          avro/binary: *bytes
          application/x-protobuf: *bytes
          application/cloudevents+json: {schema: {$ref: "#/components/schemas/CloudEvent"}}
          application/cloudevents-batch+json: {schema: {type: array, items: {$ref: "#/components/schemas/CloudEvent"}}}
      responses: *produceResponses

  /topics:
    get:
      operationId: listTopics
      tags: [Confluent v2]
      summary: The topics that the caller may write to
      responses:
        "200":
          description: Their names.
          content: {application/vnd.kafka.v2+json: {schema: {type: array, items: {type: string}}}}
        <<: &v2Errors
          "400": &v2Error {$ref: "#/components/responses/V2Error"}
          "401": *v2Error
          "403": *v2Error
          "404": *v2Error
          "429": *v2Error
          "500": *v2Error
          "503": *v2Error
  /topics/{topic}:
    parameters: [*topic]
    post:
      operationId: produceV2
      tags: [Confluent v2]
      summary: Write records to a topic
      <<: &v2Produce
        parameters: [*dryRun, *atomic, {$ref: "#/components/parameters/async"}, *idempotencyKey, *traceparent]
        requestBody:
          description: The content type gives the format of keys and values alike.
          required: true
          content:
            application/vnd.kafka.json.v2+json: &v2Schemaless
              schema: {$ref: "#/components/schemas/V2SchemalessRequest"}
              example: {records: [{key: a2V5, value: aGVsbG8=}]}
            application/vnd.kafka.binary.v2+json: *v2Schemaless
            application/vnd.kafka.text.v2+json: *v2Schemaless
            application/vnd.kafka.avro.v2+json: &v2Request {schema: {$ref: "#/components/schemas/V2Request"}}
            application/vnd.kafka.jsonschema.v2+json: *v2Request
            application/vnd.kafka.protobuf.v2+json: *v2Request
        responses:
          "200":
            description: Every record was acknowledged, or passed a dry run.
            content: &v2Produced {application/vnd.kafka.v2+json: {schema: {$ref: "#/components/schemas/V2Response"}}}
          "202": {description: *spooled, content: *v2Produced}
          "204": {description: "With `async=true`, the records are queued."}
          <<: *v2Errors
          "408": *v2Error
          "413": *v2Error
          "415": &v3Error {$ref: "#/components/responses/V3Error"}
          "422": *v2Error
          "504": *v2Error
    get:
      operationId: getTopic
      tags: [Confluent v2]
      summary: A topic's settings and partitions
      responses:
        "200":
          description: "`configs` is empty if the sidecar may not read them."
          content:
            application/vnd.kafka.v2+json:
              schema:
                type: object
                required: [name, configs, partitions]
                properties:
                  name: {type: string}
                  configs: {type: object, additionalProperties: &maybeText {type: [string, "null"]}}
                  partitions: &partitions {type: array, items: {$ref: "#/components/schemas/Partition"}}
        <<: *v2Errors
  /topics/{topic}/partitions:
    parameters: [*topic]
    get:
      operationId: listPartitions
      tags: [Confluent v2]
      summary: A topic's partitions
      responses:
        "200": {description: In order., content: {application/vnd.kafka.v2+json: {schema: *partitions}}}
        <<: *v2Errors
  /topics/{topic}/partitions/{partition}:
    parameters: [*topic, {name: partition, in: path, required: true, schema: {type: integer, format: int32, minimum: 0}}]
    post:
      operationId: produceToPartitionV2
      tags: [Confluent v2]
      summary: Write records to a partition, unless they name their own
      <<: *v2Produce
    get:
      operationId: getPartition
      tags: [Confluent v2]
      summary: One partition
      responses:
        "200":
          description: Its leader and replicas.
          content: {application/vnd.kafka.v2+json: {schema: {$ref: "#/components/schemas/Partition"}}}
        <<: *v2Errors

  /v3/clusters:
    get:
      operationId: listClusters
      tags: [Confluent v3]
      summary: The one cluster
      responses:
        "200":
          description: A list of one.
          content:
            application/json:
              schema:
                type: object
                required: [kind, metadata, data]
                properties:
                  kind: {type: string, enum: [KafkaClusterList]}
                  metadata: {type: object, required: [self, next], properties: {self: {type: string}, next: *maybeText}}
                  data: {type: array, items: {$ref: "#/components/schemas/Cluster"}}
        <<: &v3Errors
          "400": *v3Error
          "401": *v3Error
          "403": *v3Error
          "404": *v3Error
          "429": *v3Error
          "500": *v3Error
          "503": *v3Error
  /v3/clusters/{cluster}:
    parameters: [&cluster {$ref: "#/components/parameters/cluster"}]
    get:
      operationId: getCluster
      tags: [Confluent v3]
      summary: The cluster, by its id
      responses:
        "200":
          description: Its links lead to routes that the sidecar does not serve.
          content: {application/json: {schema: {$ref: "#/components/schemas/Cluster"}}}
        <<: *v3Errors
  /v3/clusters/{cluster}/topics/{topic}/records:
    parameters: [*cluster, *topic]
    post:
      operationId: produceV3
      tags: [Confluent v3]
      summary: Write one record, or a stream of them
      description: |
        A body that ends after one record gets that record's status. Any other is a stream: records one
        after another, with no array and no commas. Its status is 200, and each record gets a report, in
        order and followed by CRLF, without waiting for the body's end. A stream refuses `dryRun`, `atomic` and
        `Idempotency-Key`.
      parameters: *produceParameters
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/V3Record"}
            example: {key: {type: STRING, data: a}, value: {type: JSON, data: {hello: world}}}
      responses:
        "200":
          description: A report for each record. Only in a stream can it be of a failure.
          content: &v3Reported {application/json: {schema: {$ref: "#/components/schemas/V3Report"}}}
        "202": {description: *spooled, content: *v3Reported}
        <<: &v3ProduceErrors
          <<: *v3Errors
          "408": *v3Error
          "413": *v3Error
          "415": *v3Error
          "422": *v3Error
        "504": *v3Error
  /v3/clusters/{cluster}/topics/{topic}/records:batch:
    parameters: [*cluster, *topic]
    post:
      operationId: produceBatchV3
      tags: [Confluent v3]
      summary: Write records that each stand or fall alone
      parameters: [*traceparent]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [entries]
              additionalProperties: false
              properties:
                entries: {type: array, minItems: 1, maxItems: 50, items: {$ref: "#/components/schemas/V3Entry"}}
      responses:
        "207":
          description: Each entry is in one of the two lists.
          content:
            application/json:
              schema:
                type: object
                required: [successes, failures]
                properties:
                  successes: {type: array, items: {$ref: "#/components/schemas/V3Success"}}
                  failures: {type: array, items: {$ref: "#/components/schemas/V3Failure"}}
        <<: *v3ProduceErrors

  /health/liveness:
    get:
      operationId: liveness
      tags: [Operations]
      summary: Whether the process is serving
      security: []
      responses:
        "200": &ok {description: It is., content: {text/plain: {schema: {type: string, pattern: ^OK$}}}}
  /health/readiness:
    get:
      operationId: readiness
      tags: [Operations]
      summary: Whether it has started and is not draining
      security: []
      responses:
        "200": *ok
        "400": {description: It is draining., content: {text/plain: {schema: {type: string, pattern: ^ERROR$}}}}
  /health/{serviceId}:
    parameters: [&serviceId {name: serviceId, in: path, required: true, description: Any name., schema: {type: string}}]
    get:
      operationId: health
      tags: [Operations]
      summary: Liveness, behind authentication
      responses: &guardedHealth {"200": *ok, <<: *errors}
  /adm/health/{serviceId}:
    parameters: [*serviceId]
    get:
      operationId: adminHealth
      tags: [Operations]
      summary: Liveness, behind authentication
      responses: *guardedHealth
  /healthy:
    get:
      operationId: healthy
      tags: [Operations]
      summary: Liveness, as the Strimzi bridge gives it
      security: []
      responses: &up
        "200": {description: "Up, on the management listener."}
        "204": {description: "Up, on the produce listener."}
  /ready:
    get:
      operationId: ready
      tags: [Operations]
      summary: Readiness, as the Strimzi bridge gives it
      security: []
      responses: {<<: *up, "500": {description: It is draining.}}
  /metrics:
    get:
      operationId: metrics
      tags: [Operations]
      summary: Prometheus metrics, open on the management listener
      responses:
        "200": {description: In the text format., content: {text/plain: {schema: {type: string}}}}
        <<: *errors
  /admin/schema-cache:
    get:
      operationId: getSchemaCache
      tags: [Operations]
      summary: What the schema cache holds
      responses: &cacheContents
        "200":
          description: The cache as it now stands.
          content:
            application/json:
              schema:
                type: object
                required: [pinned, latest, folder]
                properties:
                  pinned: &cached {type: array, items: {$ref: "#/components/schemas/CachedSchema"}}
                  latest: *cached
                  folder: *cached
        <<: *errors
    delete:
      operationId: flushSchemaCache
      tags: [Operations]
      summary: Flush the schema cache
      responses: *cacheContents
  /openapi.json:
    get:
      operationId: openapi
      tags: [Operations]
      summary: This document, or one with some topics' own types
      parameters: [{$ref: "#/components/parameters/describedTopics"}]
      responses:
        "200": {description: OpenAPI 3.1., content: {application/json: {schema: {type: object, additionalProperties: true}}}}
        <<: *errors
        "413": *error

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, bearerFormat: JWT, description: "Where `auth.jwt` is set."}

  parameters:
    topic:
      name: topic
      in: path
      required: true
      description: A `/` in a Pulsar topic's name is written `%2F`.
      schema: {type: string, minLength: 1}
    cluster:
      name: cluster
      in: path
      required: true
      description: The produce routes take any id, and echo it.
      schema: {type: string, minLength: 1}
    dryRun: {name: dryRun, in: query, description: Everything but the send., schema: {type: boolean}}
    atomic:
      name: atomic
      in: query
      description: One Kafka transaction, so a `read_committed` consumer sees all the records or none.
      schema: {type: boolean}
    async:
      name: async
      in: query
      description: Answer 204 once the records are checked and queued. Not with `atomic`.
      schema: {type: boolean}
    describedTopics:
      name: topic
      in: query
      description: Describe only the routes that write to these topics, with their key and value types.
      schema: {type: array, maxItems: 50, items: {type: string, minLength: 1}}
    eventPartition: {name: partition, in: query, schema: *natural}
    split: {name: split, in: query, description: Make a record of each element of a JSON array., schema: {type: boolean}}
    idempotencyKey:
      name: Idempotency-Key
      in: header
      description: A retry with the same key and body gets the first answer, and writes nothing twice.
      schema: {type: string, minLength: 1, maxLength: 255}
    traceparent:
      name: traceparent
      in: header
      description: W3C trace context, copied with `tracestate` to each record that has none.
      schema: {type: string}

  responses:
    Error:
      description: The request failed. If records reached the broker's client, each has its result.
      content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
    V2Error:
      description: The request failed. If records reached the broker's client, each has its result.
      content:
        application/vnd.kafka.v2+json:
          schema: {$ref: "#/components/schemas/V2Failure"}
    V3Error:
      description: The request failed.
      content: {application/json: {schema: {$ref: "#/components/schemas/CodedError"}}}

  schemas:
    # Given a bare `{}` for a member, Java's clients send null when it is left unset: for a value, a tombstone.
    AnyJson: {description: Any JSON.}
    ProduceRequest:
      type: object
      required: [records]
      additionalProperties: false
      properties: &produceFields
        records: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Record"}}
        keyFormat: &format {$ref: "#/components/schemas/Format"}
        keySchema: &schemaText {type: [string, "null"], description: The schema's text.}
        keySchemaId: &id {type: [integer, "null"], format: int32, minimum: 0, maximum: 2147483647}
        keySchemaVersion: &version {<<: *id, minimum: -1, description: "-1, like none, is the latest."}
        keySchemaSubject: &name {type: [string, "null"], minLength: 1, maxLength: 1000}
        keyMessage: &message {<<: *name, description: A Protobuf message's full name.}
        valueFormat: *format
        valueSchema: *schemaText
        valueSchemaId: *id
        valueSchemaVersion: *version
        valueSchemaSubject: *name
        valueMessage: *message
        bytesEncoding: {type: string, enum: [base64, avro], description: How Avro bytes are spelled.}
    TopicRequest:
      type: object
      required: [topic, records]
      additionalProperties: false
      properties: {topic: {type: string, minLength: 1, maxLength: 1000}, <<: *produceFields}
    Format:
      type: string
      description: Any letter case will do.
      enum: [binary, json, avro, jsonschema, protobuf, string]
    Record:
      type: object
      additionalProperties: false
      properties:
        key: &key
          <<: &anyJson {anyOf: [{$ref: "#/components/schemas/AnyJson"}, {type: "null"}]}
          description: Null or absent is no key.
        value: &value {<<: *anyJson, description: "Null is a tombstone. Required, unless the topic's `absent_value` is `tombstone`."}
        partition: &partition {type: [integer, "null"], format: int32, minimum: 0}
        timestamp: &milliseconds
          type: [integer, "null"]
          format: int64
          minimum: -1
          maximum: 253402300799999
          description: Milliseconds since 1970. 0 and -1 mean now.
        headers: {type: [object, "null"], additionalProperties: {type: string}}
        traceabilityId: *maybeText
        correlationId: *maybeText
    ProduceResponse:
      type: object
      required: [offsets, requestStatus]
      properties: &answerFields
        offsets: {type: array, items: {$ref: "#/components/schemas/Position"}}
        key_schema_id: &int32 {type: integer, format: int32}
        value_schema_id: *int32
        value_schema_version: {<<: *int32, description: Where the schema has no id.}
        requestStatus: {type: string, enum: [OK, ERROR, UNAUTHORIZED, FORBIDDEN]}
        deadLetters: &deadLetters {type: array, items: {$ref: "#/components/schemas/DeadLetter"}}
        dryRun: &tried {type: boolean, description: True if nothing was sent.}
        spooled: &inSpool {type: boolean, description: "True if safe in the spool, and not yet with the broker."}
        records: &counted {<<: *int32, description: "How many records were spooled, or checked by a dry run."}
        stored: &stored {type: boolean, description: "False on a non-persistent Pulsar topic, which keeps nothing."}
    BatchesResponse:
      type: object
      required: [batches]
      properties: {batches: {type: array, items: {$ref: "#/components/schemas/ProduceResponse"}}}
    Position:
      type: object
      if: {anyOf: [{required: [partition, offset]}, {required: [partition, messageId]}, {required: [errorCode, error, outcome]}]}
      else: false
      properties:
        partition: *int32
        offset: &int64 {type: integer, format: int64}
        messageId: &messageId {type: string, description: Pulsar's position.}
        errorCode: {<<: *int32, description: &recordCodes "40101, 40301, 50002 or 50003."}
        error: {type: string}
        outcome: &outcome {type: string, enum: [not_written, unknown]}
    DeadLetter:
      type: object
      description: A record that did not fit, and went to the topic's `dead_letter`. Its position is on that topic.
      required: [index, topic, reason]
      properties: {index: *int32, topic: {type: string}, reason: {type: string}}
    Problem:
      type: object
      required: [statusCode, code, message, description, severity]
      properties:
        <<: [&problemFields {statusCode: *int32, code: {type: string}, message: {type: string},
                             description: {type: string}, severity: {type: string}}, *answerFields]
        errors: &badRecords
          type: array
          description: Each bad record, up to 20, where there is more than one.
          items: {type: string}
        batches: {type: array, items: {$ref: "#/components/schemas/BatchResult"}}
    BatchResult:
      type: object
      required: [offsets, requestStatus]
      properties: {<<: [*problemFields, *answerFields]}
    ShownSchema:
      type: object
      required: [subject, version, id, format, schema]
      properties:
        <<: &schemaName
          subject: *maybeText
          version: &maybeInteger {type: [integer, "null"], format: int32}
          id: *maybeInteger
          format: {type: string}
        schema: {type: string}
        references: {type: array, items: {$ref: "#/components/schemas/ShownReference"}}
    ShownReference:
      type: object
      required: [name, subject, version, schema]
      properties: {name: {type: string}, subject: *maybeText, version: *maybeInteger, schema: {type: string}}
    CachedSchema:
      type: object
      required: [subject]
      properties: {<<: *schemaName, missing: {type: boolean}, ageSeconds: {type: number, format: double}}

    CloudEvent:
      type: object
      description: Its other attributes become headers too.
      required: [specversion, id, source, type]
      properties:
        specversion: {type: string, enum: ["1.0"]}
        id: &attribute {type: string, minLength: 1}
        source: *attribute
        type: *attribute
        subject: *attribute
        time: {type: string, format: date-time}
        datacontenttype: *attribute
        partitionkey: {<<: *attribute, description: "The key, unless the query has one."}
        data: *anyJson
        data_base64: {type: string, format: byte}

    V2SchemalessRequest:
      type: object
      required: [records]
      additionalProperties: false
      properties:
        records: &v2Records {type: array, minItems: 1, items: {$ref: "#/components/schemas/V2Record"}}
    V2Request:
      type: object
      description: Keys, and values, need a schema's id or its text unless all of them are null.
      required: [records]
      additionalProperties: false
      properties:
        records: *v2Records
        key_schema: *schemaText
        key_schema_id: *id
        value_schema: *schemaText
        value_schema_id: *id
    V2Record:
      type: object
      additionalProperties: false
      properties:
        key: *key
        value: *value
        partition: *partition
        timestamp: *milliseconds
        headers:
          type: [array, "null"]
          items:
            type: object
            required: [key, value]
            additionalProperties: false
            properties: {key: {type: string}, value: &base64 {type: [string, "null"], format: byte}}
    V2Response:
      type: object
      required: [offsets, key_schema_id, value_schema_id]
      properties: &v2AnswerFields
        offsets: {type: array, items: {$ref: "#/components/schemas/V2Position"}}
        key_schema_id: *maybeInteger
        value_schema_id: *maybeInteger
        dead_letters: *deadLetters
        dryRun: *tried
        spooled: *inSpool
        records: *counted
        stored: *stored
    V2Position:
      type: object
      required: [partition, offset, error_code, error]
      properties:
        partition: *maybeInteger
        offset: {type: [integer, "null"], format: int64}
        message_id: *messageId
        error_code: {<<: *maybeInteger, description: *recordCodes}
        error: *maybeText
        message: {type: string, description: "`error` again, under Strimzi's name for it."}
        outcome: *outcome
    CodedError:
      type: object
      required: [error_code, message]
      properties: &codedFields
        error_code: {<<: *int32, minimum: 400}
        message: {type: string}
        errors: *badRecords
        outcome: *outcome
    V2Failure:
      type: object
      required: [error_code, message]
      properties: {<<: [*codedFields, *v2AnswerFields]}
    Partition:
      type: object
      required: [partition, leader, replicas]
      properties:
        partition: *int32
        leader: *int32
        replicas:
          type: array
          items:
            type: object
            required: [broker, leader, in_sync]
            properties: {broker: *int32, leader: {type: boolean}, in_sync: {type: boolean}}

    V3Record:
      type: object
      additionalProperties: false
      properties: &v3Fields
        partition_id: *partition
        headers:
          type: [array, "null"]
          items:
            type: object
            required: [name]
            additionalProperties: false
            properties: {name: {type: string}, value: *base64}
        key: {$ref: "#/components/schemas/V3Data"}
        value: {$ref: "#/components/schemas/V3Data"}
        timestamp: {type: [string, "null"], format: date-time}
    V3Entry:
      type: object
      required: [id]
      additionalProperties: false
      properties: {id: {type: string, pattern: "^[0-9A-Za-z_-]{1,80}$"}, <<: *v3Fields}
    V3Data:
      type: object
      description: With only `data`, the subject's latest schema is used.
      # Were it `required`, Java's clients would send null for data that is left unset.
      if: {required: [data]}
      else: false
      additionalProperties: false
      properties:
        type: &v3Type {$ref: "#/components/schemas/V3Type"}
        subject: *name
        subject_name_strategy: {type: string, enum: [TOPIC_NAME, RECORD_NAME, TOPIC_RECORD_NAME]}
        schema_id: *id
        schema_version: *version
        schema: *maybeText
        data: {<<: *anyJson, description: "Required. Null is no key, or a tombstone."}
    V3Type:
      type: string
      enum: [BINARY, JSON, AVRO, JSONSCHEMA, PROTOBUF, STRING]
      x-enum-varnames: [TYPE_BINARY, TYPE_JSON, TYPE_AVRO, TYPE_JSONSCHEMA, TYPE_PROTOBUF, TYPE_STRING]
    V3Success:
      type: object
      required: [id, cluster_id, topic_name, partition_id, offset, timestamp]
      properties:
        id: {type: string}
        spooled: *inSpool
        <<: &v3WrittenFields
          cluster_id: {type: string}
          topic_name: {type: string}
          partition_id: *int32
          offset: {<<: *int64, description: -1 for a record that is spooled or only tried.}
          timestamp: {type: string, format: date-time}
          key: {$ref: "#/components/schemas/V3WrittenData"}
          value: {$ref: "#/components/schemas/V3WrittenData"}
          message_id: *messageId
          stored: *stored
          dead_letter: {$ref: "#/components/schemas/V3DeadLetter"}
    V3Failure:
      type: object
      required: [id, error_code, message]
      properties: {id: {type: string}, <<: *codedFields}
    V3Report:
      type: object
      required: [error_code]
      if: {properties: {error_code: {enum: [200, 202]}}}
      then: {required: [cluster_id, topic_name, partition_id, offset, timestamp]}
      else: {required: [message]}
      properties:
        error_code: {<<: *int32, description: "200 if written, 202 if spooled, else a failure's code."}
        message: {type: string}
        outcome: *outcome
        dryRun: *tried
        <<: *v3WrittenFields
    V3DeadLetter:
      type: object
      description: The record did not fit, and went to this topic, where its position is.
      required: [topic, reason]
      properties: {topic: {type: string}, reason: {type: string}}
    V3WrittenData:
      type: object
      required: [size]
      properties:
        type: *v3Type
        subject: {type: string}
        schema_id: *int32
        schema_version: *int32
        size: {<<: *int32, minimum: -1, description: "In bytes, framing included. -1 for null."}
    Cluster:
      type: object
      required: [kind, metadata, cluster_id]
      properties:
        kind: {type: string, enum: [KafkaCluster]}
        metadata: {type: object, required: [self, resource_name], additionalProperties: {type: string}}
        cluster_id: {type: string}
        controller: &link {$ref: "#/components/schemas/Link"}
        acls: *link
        brokers: *link
        broker_configs: *link
        consumer_groups: *link
        topics: *link
        partition_reassignments: *link
    Link: {type: object, required: [related], properties: {related: {type: string}}}
