"""Looks up providers and models in rules.toml."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from ._core.rules import Rules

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
    changed = matching(overrides, model)
    return Rules(**_fields(provider, api, model) | changed) if changed else shipped


def matching(overrides: Mapping[str, Mapping[str, Any]] | None, model: str) -> dict[str, Any]:
    """The fields of every override whose pattern is found in the model id."""
    rows = (row for pattern, row in (overrides or {}).items() if re.search(pattern, model, re.IGNORECASE))
    return {name: value for row in rows for name, value in row.items()}


@lru_cache(256)
def _shipped(provider: str, api: str, model: str) -> Rules:
    return Rules(**_fields(provider, api, model))


@lru_cache(256)
def _fields(provider: str, api: str, model: str) -> dict[str, Any]:
    return {
        name: value
        for row in table()["rows"]
        if provider in row.get("provider", [provider])
        and api in row.get("api", [api])
        and re.search(row.get("model", ""), model.lower())
        for name, value in row.items()
        if name not in _NOT_RULES
    }
