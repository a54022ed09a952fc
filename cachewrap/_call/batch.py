"""Marks what the requests of one batch share with each other."""

from collections import Counter

from cachewrap._base.rule_table import rules_for
from cachewrap._call.options import Options
from cachewrap._core.plan.match import Trail
from cachewrap._core.plan.memory import Memory
from cachewrap._core.plan.planner import Planner
from cachewrap._core.prompt.blocks import digest
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import Json
from cachewrap._core.prompt.prompt import BYTES_PER_TOKEN, Prompt
from cachewrap._dialects.messages import MESSAGES


def mark_batch(bodies: list[Json], provider: str, options: Options) -> list[Json]:
    def read(body: Json) -> Prompt:
        model = options.hinted_model(body["model"]) or body["model"]
        rules = rules_for(options.provider or provider, MESSAGES.name, model, options.rules)
        return Prompt(Draft(MESSAGES, body), rules, digest(body["model"]))

    def mark(body: Json) -> Json:
        prompt = read(body)
        if not (stop := sum(senders[key] > 1 for key in prompt.keys[1:])):
            return body
        trail = Trail(prompt, Memory(0), [], int, 0.0)
        plan = Planner(trail, trail.stretches(), 1 / BYTES_PER_TOKEN).warm(stop, prompt.rules.choices(options.ttl)[0])
        return prompt.mark(plan.markers, []).body(keep_strings=False)

    # Each prompt is read twice, since a batch is too large for all of them to be kept.
    senders = Counter(key for body in bodies for key in read(body).keys)
    return list(map(mark, bodies))
