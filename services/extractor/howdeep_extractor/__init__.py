"""Networks, unit sampling, engines, batching, the cache and their HTTP app."""
