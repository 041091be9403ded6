"""From what a request asked for to the schema, the compiled codec and the framing that write its records."""
