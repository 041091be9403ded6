"""The one way from a request's batches to its outcomes."""
