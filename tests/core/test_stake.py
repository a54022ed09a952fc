"""A short run is hardly dearer wrapped than bare, and caution costs little where text does come back."""

import json
import warnings

import anthropic
import httpx2
import pytest
from helpers.apis import MARKING, MESSAGES, on, prose
from helpers.sdks import Host, message
from helpers.wire import share_of_uncached

import cachewrap

POLICY = prose(4000, "policy")
CURRENT = "claude-sonnet-5-5"


@on(*MARKING)
@pytest.mark.parametrize("pause", [0, 2])
def test_thirty_quick_documents_that_never_come_back(fake, wait, api, pause):
    client = api.client(fake)
    for seed in range(30):
        api.ask(client, None, [prose(3000, seed)])
        wait(pause)
    assert share_of_uncached(fake.requests) < 1.05


@pytest.mark.parametrize("pause", [1, 1000])
@pytest.mark.parametrize("system", ["Customer {}.\n" + POLICY, POLICY + "\nCustomer {}."], ids=["first", "last"])
def test_a_script_whose_system_prompt_differs_and_may_not_be_cut(fake, wait, system, pause):
    client = MESSAGES.client(fake)
    with pytest.warns(cachewrap.CacheWarning):
        for number in range(30):
            MESSAGES.ask(client, system.format(number), model=CURRENT)
            wait(pause)
    assert share_of_uncached(fake.requests) < 1.05


def test_calls_further_apart_than_any_lifetime(fake, wait):
    client = MESSAGES.client(fake)
    for seed in range(30):
        MESSAGES.ask(client, POLICY, [prose(40, seed)])
        wait(14 * 3600)
    assert share_of_uncached(fake.requests) < 1.05


def test_twenty_agents_that_start_at_once_all_write(fake):
    client = MESSAGES.client(fake)
    written = [MESSAGES.ask(client, POLICY, [prose(3000, seed)], ["look"]).write_tokens for seed in range(20)]
    assert min(written) >= 3000


def test_each_users_own_system_prompt_is_written_while_the_first_user_is_still_typing(fake, wait):
    client = MESSAGES.client(fake)
    for number in range(12):
        assert MESSAGES.ask(client, f"Customer {number}.\n{POLICY}", model=CURRENT).write_tokens >= 4000
        wait(10)


def test_one_return_widens_the_stake(fake):
    client = MESSAGES.client(fake)
    written = [MESSAGES.ask(client, None, [prose(3000, seed)]).write_tokens for seed in range(8)]
    assert written[0] and not written[-1]
    MESSAGES.ask(client, None, [prose(3000, 0), "Done.", "Go on."])
    assert MESSAGES.ask(client, None, [prose(3000, "new")]).write_tokens == 3000


def test_a_long_conversation_keeps_the_system_prompt_alive_for_the_next(fake, wait):
    client, history = MESSAGES.client(fake, ttl="5m"), [prose(300), "Yes.", prose(301)]
    for turn in range(8):
        MESSAGES.ask(client, POLICY, history)
        history = [*history, prose(300, turn), prose(200, turn)]
        wait(100)
    assert MESSAGES.ask(client, POLICY, ["Another chat."]).read_tokens == 4000


def test_an_entry_at_the_end_of_a_block_is_read_once_the_block_has_grown(fake):
    client = MESSAGES.client(fake)
    MESSAGES.ask(client, POLICY + "\n")
    assert MESSAGES.ask(client, POLICY + "\nYou help Ada.").read_tokens >= 4000


def test_where_an_entry_on_a_trailing_system_message_is_never_read_the_turn_before_is_marked(fake):
    def relay(request):
        body = json.loads(request.content)
        last = body["messages"][-1]["content"]
        if isinstance(last, list) and "cache_control" in last[-1]:
            last[-1]["text"] += " (this entry matches no later prompt)"
        with httpx2.Client(trust_env=False) as http:
            return httpx2.Response(200, json=http.post(fake.url + request.url.path, json=body).json())

    http = httpx2.Client(transport=httpx2.MockTransport(relay))
    client, history = cachewrap.wrap(anthropic.Anthropic(api_key="key", http_client=http)), []
    for turn in range(8):
        history += [{"role": "user", "content": prose(1500, turn)}, {"role": "system", "content": f"Turn {turn}."}]
        reply = client.messages.create(model=CURRENT, max_tokens=9, system=POLICY, messages=history)
        history.append({"role": "assistant", "content": "Noted."})
    assert reply.cache_stats.read_tokens >= 4000 + 7 * 1500


def test_a_second_turn_knows_its_opening_without_the_text_that_was_retrieved(fake, wait):
    client = MESSAGES.client(fake)
    for seed in range(6):
        question = prose(50, seed)
        MESSAGES.ask(client, POLICY, [[prose(2000, seed), question]])
        second = MESSAGES.ask(client, POLICY, [question, prose(60, seed), [prose(2001, seed), "And then?"]])
        wait(60)
    assert second.write_tokens < 2000


def test_a_prompt_that_the_provider_keeps_clearing_is_not_taken_for_a_gateway_that_never_reads():
    edit = {"type": "clear_tool_uses_20250919", "cleared_tool_uses": 1, "cleared_input_tokens": 1000}
    reply = message(cache_creation_input_tokens=3000, cache_read_input_tokens=0)
    host = Host(reply | {"context_management": {"applied_edits": [edit]}})
    client = host.anthropic()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*keep losing the cache")
        for _ in range(8):
            client.beta.messages.create(**MESSAGES.request(POLICY))
    assert "cache_control" in json.dumps(host.body)
