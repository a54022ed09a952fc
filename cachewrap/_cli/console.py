"""How every command prints text that came from elsewhere, and says that it cannot go on."""

import sys


class Stop(Exception):
    """The command cannot go on. The message is one line for the user."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot move the cursor or turn a line around."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def fail(cause: object) -> int:
    """Says why a command cannot go on, and gives its exit status."""
    print(f"cachewrap: {printable(str(cause))}", file=sys.stderr)
    return 1
