"""The fake provider refuses thinking that is replayed behind anything but what it was signed with."""

import anthropic
import pytest
from apis import BINDING, on, prose
from apis import Api as ApiOf
from wire import lines, rows, tool_names

import cachewrap

HANDBOOK = prose(2000, "handbook")
THINKING = {"type": "adaptive"}
ON_BEDROCK = ApiOf("converse", "bedrock", "us.anthropic.claude-sonnet-5-5")


class Conversation:
    def __init__(self, system, opening="Hello.", tools=(), api=BINDING, thinking=THINKING):
        self.api = api
        settings = (
            {"thinking": thinking} if api is BINDING else {"additionalModelRequestFields": {"thinking": thinking}}
        )
        self.request = api.request(system, [opening], tools, **settings)

    def turn(self, client):
        reply = self.api.open(client, self.request)
        said = {"role": "assistant", "content": reply.content} if self.api is BINDING else reply["output"]["message"]
        self.request["messages"] += [said, *self.api.request(None, ["Go on."])["messages"]]
        return reply


def worker(fake, api=BINDING, **options):
    return api.client(fake, store=cachewrap.MemoryStore(), **options)


def personal(number):
    return {"system": f"You are a parcel agent.\n\nCustomer id: a1b2c3d{number}\n\n{HANDBOOK}"}


REWRITES = {
    "moved": personal,
    "one of two moved": lambda number: {"system": f"Cutoff: 2026-03-01\n\n{personal(number)['system']}"},
    "put the tools": lambda number: {"system": HANDBOOK, "tools": ("cab", "bca", "cba")[number]},
    "cut": lambda number: {"system": None, "opening": f"{HANDBOOK}\n\n{prose(100, number)}"},
}


def rewritten(fake, client, kind="moved", api=BINDING):
    """A conversation whose first turn went out in a layout of ours."""
    for number in range(3):
        conversation = Conversation(**REWRITES[kind](number), api=api)
        changes = cachewrap.stats(conversation.turn(client)).changes
    assert any(change.startswith(kind.removeprefix("one of two ")) for change in changes)
    return conversation


@on(BINDING, ON_BEDROCK)
@pytest.mark.parametrize("kind", REWRITES)
def test_e3_a_rewritten_conversation_survives_workers_that_share_nothing(fake, api, kind):
    first = worker(fake, api)
    conversation = rewritten(fake, first, kind, api)
    for client in (first, worker(fake, api), worker(fake, api), first):
        assert cachewrap.stats(conversation.turn(client)).read_tokens > 1900
    assert sum(request.generated for request in fake.requests) == 7


def test_e3_a_worker_that_knows_the_conversation_needs_no_resend(fake):
    conversation, other = rewritten(fake, worker(fake)), worker(fake)
    for _ in range(4):
        conversation.turn(other)
    assert [request.status for request in fake.requests[3:]] == [400, 200, 200, 200, 200]


@pytest.mark.parametrize("options", [{"mode": "off"}, {"mode": "observe"}, {"reorder": False}], ids=str)
def test_e3_it_survives_being_switched_off_half_way(fake, options):
    client = worker(fake)
    conversation = rewritten(fake, client)
    cachewrap.wrap(client, **options)
    for _ in range(2):
        assert cachewrap.stats(conversation.turn(client)).input_tokens > 2000


def test_e3_counting_its_tokens_works_too(fake):
    client = worker(fake)
    request = dict(rewritten(fake, client).request)
    del request["max_tokens"]
    assert client.messages.count_tokens(**request).input_tokens > 2000


def test_e3_a_conversation_that_began_unwrapped_gets_markers_only(fake):
    client = worker(fake, volatile="^Customer id.*")
    conversation = Conversation(**personal(0), tools="cab")
    conversation.turn(fake.client("anthropic"))
    conversation.turn(client)
    assert [request.status for request in fake.requests] == [200, 200]
    assert lines(fake.requests[1])[1] == ("system", "Customer id: a1b2c3d0")


def test_e3_once_a_route_replays_thinking_new_conversations_get_markers_only(fake):
    client = worker(fake)
    rewritten(fake, client).turn(client)
    changes = cachewrap.stats(Conversation(**personal(7)).turn(client)).changes
    assert [change.split()[0] for change in changes] == ["marked", "marked"]


def test_e3_no_rewrite_starts_where_stale_thinking_is_dropped_silently(fake):
    client = worker(fake, volatile="^Customer id.*")
    dropping = THINKING | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    Conversation(**personal(0), thinking=dropping).turn(client)
    assert lines(fake.requests[0])[1] == ("system", "Customer id: a1b2c3d0")


def test_e3_a_late_clock_that_stops_ticking_stays_ahead_of_the_thinking_signed_behind_it(fake):
    first = worker(fake)
    for minute, turns in enumerate((["Hi."], ["Hi.", "Hello.", "Well?"])):
        BINDING.ask(first, f"Turn began: 10:0{minute}\n\n{HANDBOOK}", turns)
    conversation = Conversation(f"Turn began: 10:05\n\n{HANDBOOK}")
    for client in (first, worker(fake), worker(fake)):
        conversation.turn(client)
    assert [role for role, _ in rows(fake.requests[-1])][:4] == ["system", "user", "system", "assistant"]


def test_e3_a_caller_who_breaks_their_own_prefix_gets_the_providers_error(fake):
    client = worker(fake)
    conversation = Conversation(**personal(0))
    conversation.turn(client)
    conversation.request["system"] += " Edited."
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation") as caught:
        conversation.turn(client)
    assert (
        b"Customer id: a1b2c3d0\\n\\n" + HANDBOOK[:9].encode() in caught.value.request.content
    )  # of the request as given
    assert not any(request.generated for request in fake.requests[1:])


def test_the_layouts_that_live_conversations_depend_on_never_change(fake):
    """If this fails, an upgrade would strand conversations. Add a layout; do not edit one."""
    long = "Rules apply. " * 90
    conversation = Conversation(f"Hi.\n\nUser id: 7\n\n{long}\n\nBye.", tools="ba")
    conversation.turn(fake.client("anthropic"))
    conversation.request["messages"][0]["content"] = "Edited."
    with pytest.raises(anthropic.BadRequestError):
        conversation.turn(worker(fake, mode="off"))

    def shape(request):
        system = ["|".join(part["text"] for part in parts) for role, parts in rows(request) if role == "system"]
        return "".join(tool_names(request)), " >> ".join(system).replace(long, "L").replace("\n", "/")

    given, cut = "Hi.//User id: 7//L//Bye.", "Hi.//|User id: 7//|L//|Bye."
    moved = ("Hi.//L//Bye.|//User id: 7", "Hi.//L//Bye. >> User id: 7")
    both = ("Hi.//|L//|Bye.|//User id: 7", "Hi.//|L//|Bye. >> User id: 7")
    assert [shape(request) for request in fake.requests[1:]] == [
        *(("ba", system) for system in (given, *moved, cut)),
        ("ab", given),
        *(("ba", system) for system in both),
        *(("ab", system) for system in (*moved, cut, *both)),
    ]
