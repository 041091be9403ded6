"""A request's steps, from a Batch to an Outcome."""
