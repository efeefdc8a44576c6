"""Published wheels, held to the checks that ours get."""

from datetime import datetime
from functools import cached_property
from pathlib import Path

import msgspec

from builder.cache.store import digest
from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.index.candidate import Candidate
from builder.pipeline.checks import examine
from builder.pipeline.context import BuildContext
from builder.pipeline.verdicts import judge
from builder.recipes.files import accepted_kinds
from builder.records.model import BuildWarning
from builder.version import __version__

_FORMAT = 5


class Report(msgspec.Struct, frozen=True, kw_only=True):
    unfit: str | None = None
    """Why the wheel is to be passed over."""
    warnings: tuple[BuildWarning, ...] = ()
    apt_dependencies: tuple[str, ...] = ()
    carried: tuple[str, ...] = ()
    """The libraries that it holds."""


class PublishedWheelCheck:
    def __init__(self, ctx: BuildContext, emit: Emit, *, may_import: bool = False) -> None:
        """With `may_import`, a wheel that has code for a newer CPU is tried in the sandbox."""
        self._may_import = may_import
        self._ctx = ctx
        self._emit = emit

    def reject(self, candidate: Candidate, wheel: Path) -> str | None:
        return self.report(candidate, wheel).unfit

    def report(self, candidate: Candidate, wheel: Path) -> Report:
        ctx, subject = self._ctx, (wheel.name, candidate.filename, self._may_import)
        key = digest(_FORMAT, __version__, subject, ctx.target, self._lock_date)
        report = ctx.cache.load("published-wheels", key, Report)
        if report is None:
            report = self._examine(candidate, wheel)
            ctx.cache.save("published-wheels", key, report)
        if not report.warnings:
            return report
        accept = accepted_kinds(ctx.settings, candidate.name, candidate.version, ctx.target.name)
        warnings, failure = judge(report.warnings, ctx.settings, accept)
        if not failure:
            return msgspec.structs.replace(report, warnings=warnings)
        left = [each for each in warnings if not each.accepted]
        if broken := [each.message.rstrip(".") for each in left if each.is_fatal]:
            return Report(unfit=broken[0][0].lower() + broken[0][1:])
        return Report(unfit=f"it has a warning, and --strict is on: {left[0].message}")

    @cached_property
    def _lock_date(self) -> datetime:
        return self._ctx.preparer.locks.current(self._emit).created

    def _examine(self, candidate: Candidate, path: Path) -> Report:
        self._emit(Progress("Checking the published wheels"))
        wheel = PinnedWheel.of(candidate.name, candidate.version, candidate.filename, path)
        try:
            found = examine(self._ctx, wheel, self._emit, may_import=self._may_import)
        except BuildFailure as failure:
            if failure.cause is not Cause.BAD_WHEEL:
                raise
            return Report(unfit=failure.message)
        return Report(
            warnings=tuple(each.warning for each in found.problems),
            apt_dependencies=found.packages,
            carried=tuple(sorted(found.inspection.carried)),
        )
