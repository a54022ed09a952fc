"""Looks up providers and models in rules.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from cachewrap._base.rules import Rules
from cachewrap._core.prompt.editor import without

_NOT_RULES = ("model", "provider", "api", "source", "date")

stand_ins: set[str] = set()
"""The addresses of running fake providers, each of which counts as its SDK's own provider."""


@cache
def table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("rules.toml").read_text("utf-8"))


@lru_cache(256)
def provider_at(host: str) -> str:
    providers = table()["providers"].items()
    return next((name for name, row in providers if "host" in row and re.fullmatch(row["host"], host)), "unknown")


def rules_for(provider: str, api: str, model: str, overrides: Mapping[str, Mapping[str, Any]] | None) -> Rules:
    shipped = _shipped(provider, api, model)
    return replace(shipped, **changed) if overrides and (changed := matching(overrides, model)) else shipped


def matching(overrides: Mapping[str, Mapping[str, Any]] | None, *names: str) -> dict[str, Any]:
    """The fields of every override whose pattern is found in one of a model's names."""
    found: dict[str, Any] = {}
    for pattern, row in (overrides or {}).items():
        if any(re.search(pattern, name, re.IGNORECASE) for name in names):
            found |= row
    return found


@lru_cache(256)
def _shipped(provider: str, api: str, model: str) -> Rules:
    fields: dict[str, Any] = {}
    for row in table()["rows"]:
        fits = provider in row.get("provider", [provider]) and api in row.get("api", [api])
        if fits and re.search(row.get("model", ""), model.lower()):
            fields |= without(row, *_NOT_RULES)
    return Rules(**fields)
