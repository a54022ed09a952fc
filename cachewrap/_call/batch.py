"""Marks what the requests of one batch share with each other."""

from collections import Counter
from typing import cast

from cachewrap._base.data import Json, digest
from cachewrap._base.drivers import SYNC
from cachewrap._base.rules import rules_for
from cachewrap._call.options import Options
from cachewrap._core import pipeline
from cachewrap._core.pipeline import Stop
from cachewrap._core.stages import Arranged, Planned, Target
from cachewrap._core.write import Request, write
from cachewrap._dialects.messages import MESSAGES
from cachewrap._store.store import MemoryStore


def mark_batch(batch: Json, provider: str, options: Options) -> Request:
    """Breakpoints only, since a batch reports no error that could undo an edit."""

    def plan(body: Json, stop: Stop) -> Planned:
        model = options.hinted_model(body["model"]) or body["model"]
        rules = rules_for(options.provider or provider, MESSAGES.editor.name, model, options.rules)
        target = Target(MESSAGES.editor, rules, model, digest(body["model"]), ttl=options.ttl, reorder=False)
        store.clear()
        return cast(Planned, SYNC.run(pipeline.run(target, body, 0.0, store, stop=stop)))

    def shared_end(arranged: Arranged) -> int:
        return arranged.prompt.ends[sum(senders[key] > 1 for key in arranged.prompt.keys[1:])]

    def marked(item: Json) -> Json:
        planned = plan(item["params"], shared_end)
        return item | {"params": write(planned, planned.plan).body} if planned.plan.breakpoints else item

    # Each prompt is read twice, since a batch is too large for all of them to be kept.
    store, items, request = MemoryStore(), batch["requests"], Request(batch)
    senders = Counter(key for item in items for key in plan(item["params"], lambda _: 0).prompt.keys)
    if (sent := list(map(marked, items))) != items:
        request.change(batch | {"requests": sent}, "marked what the batch's requests share")
    return request
