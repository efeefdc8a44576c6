"""Makes this Python tell another time of day. Monotonic clocks and the times of files stay."""

from __future__ import annotations

import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Builtin:
    """Wraps a function so that, like a built-in one, it stays unbound when a class stores it."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def install(*, fixed: int | None = None, ahead: int = 0) -> None:
    """Stop the clock at `fixed`, or else put it `ahead`. Both are in seconds."""
    if isinstance(time.time, _Builtin):  # A virtual environment reads its .pth files twice.
        return
    real: Any = type(time)("real")
    vars(real).update(vars(time))

    def now_ns() -> int:
        return int(real.time_ns() + ahead * 10**9 if fixed is None else fixed * 10**9)

    def now() -> float:
        return now_ns() / 10**9

    def at(seconds: float | None) -> float:
        return now() if seconds is None else seconds

    def local(*given: Any) -> Any:
        return given or (real.localtime(now()),)

    replacements = {
        "time": now,
        "time_ns": now_ns,
        "gmtime": lambda seconds=None: real.gmtime(at(seconds)),
        "localtime": lambda seconds=None: real.localtime(at(seconds)),
        "ctime": lambda seconds=None: real.ctime(at(seconds)),
        "asctime": lambda *moment: real.asctime(*local(*moment)),
        "strftime": lambda pattern, *moment: real.strftime(pattern, *local(*moment)),
    }
    vars(time).update({name: _Builtin(function) for name, function in replacements.items()})
    _adjust_datetime(now)


def _adjust_datetime(now: Any) -> None:
    import gc
    from datetime import datetime, timezone

    # The C type refuses new attributes, and a subclass would show in reprs, pickles and isinstance.
    (methods,) = gc.get_referents(vars(datetime))
    utc = timezone.utc
    methods["now"] = classmethod(lambda cls, tz=None: cls.fromtimestamp(now(), tz))
    methods["utcnow"] = classmethod(lambda cls: cls.fromtimestamp(now(), utc).replace(tzinfo=None))
    sys._clear_type_cache()
