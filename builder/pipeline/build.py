"""The functions that programs, the command line and the farm call.

The stages are imported only when there is work for them, so that a repeated request is quick.
"""

import os
import threading
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from builder.events import Collecting, Emit, ignore
from builder.index.candidate import Candidate
from builder.pipeline.context import BuildContext, open_context
from builder.pipeline.outputs import Result, open_log, write_outputs
from builder.pipeline.results import SharedWheels, announce_reuse
from builder.records.journal import Journal
from builder.records.model import Record
from builder.resolve.spec import parse_spec
from builder.settings import Settings
from builder.sources.sdist import Spec

if TYPE_CHECKING:
    from builder.pipeline.verify import Verification

__all__ = ["Result", "SharedWheels", "build", "build_spec", "inputs_key", "verify"]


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


def build_spec(
    ctx: BuildContext, spec: Spec | Candidate, on_event: Emit, hashes: Collection[str] = ()
) -> Result:
    """Build one package. Its sdist must have one of `hashes`, like `sha256:HEX`, if any."""
    with open_log(ctx, on_event) as log:
        record = _cached_pin(ctx, spec, hashes, log.emit)
        if record is None:
            from builder.pipeline.package import build_package
            from builder.pipeline.tracker import open_tracker

            with open_tracker(ctx, log.emit) as tracker:
                record = build_package(ctx, spec, tracker, Journal(log.emit), hashes=hashes)
        return write_outputs(ctx, record, log)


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
    from builder.pipeline.verify import Checks, verify_file
    from builder.provenance.envelope import Verifier

    verifier = None if key is None else Verifier(Path(key))
    checks = Checks(settings or Settings.load(), verifier, rebuild, cancel)
    return verify_file(Path(record), checks, on_event)


def inputs_key(spec: str, settings: Settings) -> str:
    """Return a key that changes with the target's lock, and each recipe or setting for `spec`."""
    with open_context(settings) as ctx:
        return ctx.results.spec_key(parse_spec(spec))


def _cached_pin(
    ctx: BuildContext, spec: Spec | Candidate, hashes: Collection[str], emit: Emit
) -> Record | None:
    """Return the result for an exact pin that was built before, without asking an index."""
    if ctx.settings.rebuild or not isinstance(spec, Requirement):
        return None
    record = ctx.results.for_pin(spec)
    if not (
        record and record.source and (not hashes or f"sha256:{record.source.sha256}" in hashes)
    ):
        return None
    emit(Collecting(str(spec)))
    announce_reuse(record, emit)
    return record
