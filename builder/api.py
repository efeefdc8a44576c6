"""The functions that programs and the farm call.

The stages are imported only when there is work for them, so that a repeated request is quick.
"""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from builder.events import Emit, ignore
from builder.pipeline.build import build_spec
from builder.pipeline.context import open_context
from builder.pipeline.outputs import Result
from builder.pipeline.results import SharedWheels
from builder.resolve.spec import parse_spec
from builder.settings import Settings

if TYPE_CHECKING:
    from builder.reproduce.verify import Verification

__all__ = ["Result", "SharedWheels", "build", "inputs_key", "verify"]


def build(
    spec: "str | os.PathLike[str]",
    settings: Settings | None = None,
    *,
    on_event: Emit = ignore,
    cancel: threading.Event | None = None,
    shared: SharedWheels | None = None,
) -> Result:
    """Build one package for the first of `settings.target`, into `settings.wheel_dir`.

    A failed build is a result too. Raises BuilderError for a wrong spec or setting, and once
    `cancel` is set.
    """
    parsed = parse_spec(spec if isinstance(spec, str) else os.path.abspath(spec))
    with open_context(settings or Settings.load(), cancel=cancel, shared=shared) as ctx:
        return build_spec(ctx, parsed, on_event)


def verify(
    record: "str | os.PathLike[str]",
    settings: Settings | None = None,
    *,
    key: "str | os.PathLike[str] | None" = None,
    rebuild: bool = True,
    on_event: Emit = ignore,
    cancel: threading.Event | None = None,
) -> "Verification":
    """Rebuild from a record or an exported archive, and compare.

    Raises BuilderError if the record is unsound, the PEM public `key` has not signed it, or an
    input cannot be had.
    """
    from builder.provenance.envelope import Verifier
    from builder.reproduce.verify import Checks, verify_file

    verifier = None if key is None else Verifier(Path(key))
    checks = Checks(settings or Settings.load(), verifier, rebuild, cancel)
    return verify_file(Path(record), checks, on_event)


def inputs_key(spec: str, settings: Settings) -> str:
    """Return a key that changes with the target's lock, and each recipe or setting for `spec`."""
    with open_context(settings) as ctx:
        return ctx.results.spec_key(parse_spec(spec))
