"""Records the cassettes: python cassettes/record.py [fake] [llamacpp] [live]. README.md beside this file says more."""

import argparse
import os
import sys
from copy import replace
from datetime import date, datetime
from pathlib import Path

import vcr

import cachewrap
from cachewrap._base.rules import rules_for
from cachewrap._cli.trial import CLOCK, OUTPUT_CAP, SDKS, handbook, history, messages, with_clock
from cachewrap.testing import FakeProvider
from cachewrap.testing._clients import make_client

FOLDER = Path(__file__).parent
TURNS = 2
ORIGINS = {
    "fake": "cachewrap's fake provider. Its counters are simulated.",
    "llamacpp": "llama.cpp's server. Its counters are real.",
    "live": "the provider's live API. Its counters are real.",
}


def chat_request(model, system, turns):
    opening = {"role": "system", "content": system}
    return {"model": model, "max_completion_tokens": OUTPUT_CAP, "messages": [opening, *messages(turns)]}


def chat_stream(client, request):
    return client.chat.completions.create(**request, stream=True)


CHAT = replace(SDKS["openai"], api="chat", request=chat_request, stream=chat_stream)
APIS = {sdk.api: sdk for sdk in (*SDKS.values(), CHAT)}
LLAMACPP_APIS = ("chat", "responses", "messages")


def converse(origin, sdk, client):
    """The scenario of every cassette: a streamed conversation under a clock line. Gives each call's stats."""
    provider, model = ("llamacpp", "local") if origin == "llamacpp" else (sdk.name, sdk.model)
    # Little more than the cache's minimum, to keep the cassettes small.
    system = handbook(rules_for(provider, sdk.api, model, None).minimum * 5 // 4 + 200, depot="Northgate")
    cachewrap.wrap(client, provider=provider, volatile=CLOCK, replays_thinking=False, store=cachewrap.MemoryStore())
    requests = [
        sdk.request(model, with_clock(system, datetime(2027, 1, 4, 9, 0, 20 * turn)), history(turn))
        for turn in range(TURNS)
    ]
    return [cachewrap.stats(sdk.send(client, request)) for request in requests]


def cassette(path, record_mode):
    """Keeps no header but the response's type, so no key, signature, cookie or account id can reach a file."""

    def bare_request(request):
        request.headers = {}
        return request

    def bare_response(response):
        kept = {name: value for name, value in response["headers"].items() if name.lower() == "content-type"}
        return response | {"headers": kept}

    return vcr.use_cassette(
        str(path),
        record_mode=record_mode,
        match_on=("method", "path", "raw_body"),  # raw, since the order of JSON keys matters to a cache
        decode_compressed_response=True,
        before_record_request=bare_request,
        before_record_response=bare_response,
    )


def record(origin, sdk, client):
    path = FOLDER / origin / f"{sdk.api}.yaml"
    draft = path.with_suffix(".tmp")  # a failed run leaves the old cassette as it was
    try:
        with cassette(draft, "all"):
            *_, last = converse(origin, sdk, client)
        path.write_text(f"# Recorded on {date.today()} from {ORIGINS[origin]}\n{draft.read_text('utf-8')}", "utf-8")
    finally:
        draft.unlink(missing_ok=True)
    print(f"{origin}/{path.name}: {last}")


def record_all(origin):
    for sdk in APIS.values():
        if origin == "fake":
            with FakeProvider() as fake:
                record(origin, sdk, fake.client(sdk.name))
        elif origin == "llamacpp" and sdk.api in LLAMACPP_APIS:
            unpooled = {"default_headers": {"connection": "close"}}  # the server may drop a connection after a stream
            record(origin, sdk, make_client(sdk.name, os.environ["LLAMACPP_URL"], unpooled))
        elif origin == "live" and has_credentials(sdk):
            record(origin, sdk, sdk.connect())
        elif origin == "live":
            print(f"live/{sdk.api}.yaml: skipped, with no key for {sdk.name}")


def has_credentials(sdk):
    return sdk.has_key if sdk.keys else any(map(os.environ.get, ("AWS_ACCESS_KEY_ID", "AWS_PROFILE")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("origins", nargs="+", choices=ORIGINS)
    origins = parser.parse_args().origins
    if "llamacpp" in origins and not os.environ.get("LLAMACPP_URL"):
        sys.exit("Set LLAMACPP_URL to a running llama-server; docs/testing.md says how to start one.")
    for origin in origins:
        record_all(origin)
