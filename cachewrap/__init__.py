"""Makes LLM providers' prompt caches hit, on the client you already have."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cachewrap._base.guard import CacheWarning
    from cachewrap._base.stats import CacheStats, Miss, PromptMap
    from cachewrap._call.batch import PreparedBatch, prepare_batch
    from cachewrap._call.steps import Step, step
    from cachewrap._instrument import instrument, uninstrument
    from cachewrap._map import map
    from cachewrap._prewarm import KeptWarm, prewarm
    from cachewrap._stats.attach import NoStats, stats
    from cachewrap._store.store import MemoryStore
    from cachewrap._wrap import unwrap, wrap

__all__ = [
    "CacheStats",
    "CacheWarning",
    "KeptWarm",
    "MemoryStore",
    "Miss",
    "NoStats",
    "PreparedBatch",
    "PromptMap",
    "Step",
    "instrument",
    "map",
    "prepare_batch",
    "prewarm",
    "stats",
    "step",
    "uninstrument",
    "unwrap",
    "wrap",
]

if not TYPE_CHECKING:
    _HOMES = {
        "_stats.attach": ("NoStats", "stats"),
        "_base.guard": ("CacheWarning",),
        "_instrument": ("instrument", "uninstrument"),
        "_prewarm": ("KeptWarm", "prewarm"),
        "_base.stats": ("CacheStats", "Miss", "PromptMap"),
        "_call.batch": ("PreparedBatch", "prepare_batch"),
        "_map": ("map",),
        "_call.steps": ("Step", "step"),
        "_store.store": ("MemoryStore",),
        "_wrap": ("unwrap", "wrap"),
    }

    def __getattr__(name):
        """Loads each name on first use, so that importing the package costs nothing."""
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
