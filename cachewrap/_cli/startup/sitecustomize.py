"""Python imports this at its start when `cachewrap run` has put this folder, which holds nothing else, on its path.

Any Python that the command starts may run it, so it keeps to old syntax.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_execv = os.execv


def _instrument() -> None:
    try:
        from cachewrap import instrument
    except ImportError:  # another environment's Python
        return
    instrument()


def _hand_over() -> None:
    """Imports the `sitecustomize` that this one hides, if there is one."""
    ours = sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = ours  # the import that is running expects to find something


def _stay_first() -> None:
    """Python imports only the first `sitecustomize`, and another launcher's may not hand over as this one does."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if _FOLDER in entries:
        os.environ["PYTHONPATH"] = os.pathsep.join(sorted(entries, key=_FOLDER.__ne__))


def _execv_first(path: str, arguments: "list[str]") -> None:  # noqa: UP037
    """A launcher such as `opentelemetry-instrument` puts its own folder first, and then becomes the program."""
    _stay_first()
    _execv(path, arguments)


os.execv = _execv_first  # type: ignore[assignment]
try:
    _instrument()
finally:
    _hand_over()
    _stay_first()
