"""Keeps a program from reaching anything but the fake provider."""

import socket
import sys

_resolve = socket.getaddrinfo


def _loopback_only(host, *args, **kwargs):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"Stray request for {host}", file=sys.stderr)
        raise socket.gaierror(f"{host} is not the fake provider")
    return _resolve(host, *args, **kwargs)


socket.getaddrinfo = _loopback_only
