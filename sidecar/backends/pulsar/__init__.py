"""Pulsar as the broker. Only `client` and the modules that import it need pulsar-client."""
