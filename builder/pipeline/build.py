"""Builds one package into the wheel folder.

The stages are imported only when there is work for them, so that a repeated request is quick.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from builder.events import Collecting, Emit
from builder.index.candidate import Candidate
from builder.pipeline.context import BuildContext
from builder.pipeline.outputs import Result, open_log, write_outputs
from builder.pipeline.verdicts import conclude
from builder.records.journal import Journal
from builder.records.model import Record
from builder.records.recipe import Recipe
from builder.sources.sdist import Spec


def build_spec(
    ctx: BuildContext,
    spec: Spec | Candidate,
    on_event: Emit,
    hashes: Collection[str] = (),
    *,
    extra: Recipe | None = None,
    folder: Path | None = None,
) -> Result:
    """Build one package. Its sdist must have one of `hashes`, like `sha256:HEX`, if any.

    With a `folder`, its files go there and not into the wheel folder.
    """
    output = replace(ctx, settings=ctx.settings.replace(wheel_dir=folder)) if folder else ctx
    with open_log(output, on_event) as log:
        record = None if extra else _cached_pin(ctx, spec, hashes, log.emit)
        if record is None:
            from builder.pipeline.package import PackageBuilder
            from builder.pipeline.tracker import open_tracker

            with open_tracker(ctx, log.emit) as tracker:
                packages = PackageBuilder(ctx, tracker)
                record = packages.build(spec, Journal(log.emit), hashes=hashes, extra=extra)
        return write_outputs(output, record, log)


def _cached_pin(
    ctx: BuildContext, spec: Spec | Candidate, hashes: Collection[str], emit: Emit
) -> Record | None:
    """Return the result for an exact pin that was built before, without asking an index."""
    if ctx.settings.rebuild or ctx.settings.test_on or not isinstance(spec, Requirement):
        return None
    record = ctx.results.for_pin(spec)
    if not (
        record and record.source and (not hashes or f"sha256:{record.source.sha256}" in hashes)
    ):
        return None
    emit(Collecting(str(spec)))
    return conclude(record, ctx, emit, reused=True)
