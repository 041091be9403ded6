apiVersion: v2
name: sidecar
description: Publish to Kafka or Pulsar with one HTTP POST, through a shared gateway or a sidecar in your own pod.
version: 0.1.0
kubeVersion: ">=1.29.0-0"
