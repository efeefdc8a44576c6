"""What one check found."""

from collections.abc import Callable
from typing import Literal

import msgspec

from builder.errors import BuildFailure
from builder.util.text import without_credentials

Status = Literal["ok", "skipped", "warning", "failed"]
"""`failed` means that builds cannot work; `warning`, that some may not."""


class Finding(msgspec.Struct, frozen=True):
    check: str
    status: Status
    message: str
    hint: str = ""
    lines: tuple[str, ...] = ()


def attempt(check: str, trial: Callable[[], str], *, miss: Status = "failed") -> Finding:
    """`trial` says what it found, or raises what a build would have raised."""
    try:
        return Finding(check, "ok", trial())
    except (BuildFailure, OSError) as error:
        failure = BuildFailure.from_os_error(error) if isinstance(error, OSError) else error
        lines = tuple(map(without_credentials, failure.lines))
        return Finding(check, miss, without_credentials(failure.message), failure.hint, lines)
