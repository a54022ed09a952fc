"""Keeps a program from reaching anything but the fake provider, and lets its long pauses pass at once."""

import os
import socket
import sys
import time
from pathlib import Path

_resolve = socket.getaddrinfo


def _loopback_only(host, *args, **kwargs):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"Stray request for {host}", file=sys.stderr)
        raise socket.gaierror(f"{host} is not the fake provider")
    return _resolve(host, *args, **kwargs)


socket.getaddrinfo = _loopback_only

if "CLOCK_FILE" in os.environ:  # its size is the seconds skipped so far, which the fake provider reads too
    _clock, _time, _sleep = Path(os.environ["CLOCK_FILE"]), time.time, time.sleep

    def _skip_or_sleep(seconds):
        if seconds < 60:
            _sleep(seconds)
        else:
            os.truncate(_clock, _clock.stat().st_size + seconds)

    time.time = lambda: _time() + _clock.stat().st_size
    time.sleep = _skip_or_sleep
