"""Publish to Kafka or Pulsar with one HTTP POST."""
