"""The protocols that callers speak: a body to Batches, and Outcomes to a reply."""
