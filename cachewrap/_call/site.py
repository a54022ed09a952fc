"""Finds the line of the application that made a call."""

import os
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path
from types import FrameType

_LIBRARIES = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))


def call_site() -> str | None:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if name := _application_file(frame.f_code.co_filename):
            return f"{name}:{frame.f_lineno}"
        frame = frame.f_back
    return None


@lru_cache(2048)
def _application_file(filename: str) -> str | None:
    """Its path from the working directory, or else just its name, since a report may be passed on."""
    path = Path(filename)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if is_installed or filename.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES)):
        return None
    return path.relative_to(here).as_posix() if path.is_relative_to(here := os.getcwd()) else path.name
