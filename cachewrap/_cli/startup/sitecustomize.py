"""Python imports this at its start when `cachewrap run` has put this folder, which holds nothing else, on its path.

Any Python that the command starts may run it, so it keeps to old syntax.
"""

import os
import sys


def _instrument() -> None:
    try:
        from cachewrap import instrument
    except ImportError:  # another environment's Python
        return
    instrument()


def _hand_over() -> None:
    """Imports the `sitecustomize` that this one hides, if there is one."""
    folder, ours = os.path.dirname(os.path.abspath(__file__)), sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = ours  # the import that is running expects to find something


try:
    _instrument()
finally:
    _hand_over()
