"""Makes LLM providers' prompt caches hit, on the client you already have."""


class CacheWarning(UserWarning):
    """Something about caching needs attention; the call itself went through."""
