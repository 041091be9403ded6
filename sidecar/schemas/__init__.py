"""From what a request asked for to a Schema: the cache, and the registry and folder behind it."""
