"""Published wheels, held to the inspection that ours get."""

import re
from collections.abc import Sequence
from pathlib import Path
from posixpath import basename

import msgspec

from builder.cache.store import digest
from builder.errors import BuildFailure, Cause
from builder.events import Emit
from builder.index.candidate import Candidate
from builder.pipeline.checks import EVERYWHERE
from builder.pipeline.context import BuildContext
from builder.records.model import BuildWarning
from builder.targets.configure import owners
from builder.version import __version__
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import inspect, unfit_reason

_FORMAT = 2


class Report(msgspec.Struct, frozen=True, kw_only=True):
    unfit: str | None = None
    """Why the wheel is to be passed over."""
    warnings: tuple[BuildWarning, ...] = ()
    apt_dependencies: tuple[str, ...] = ()
    carried: tuple[str, ...] = ()
    """The libraries that it holds."""
    lacking: tuple[str, ...] = ()
    """The libraries that it needs and that Debian does not have."""
    needs_trial: bool = False
    """Whether it has code for a newer CPU, and so is fit only if it imports on the target's."""


class PublishedWheelCheck:
    def __init__(self, ctx: BuildContext, emit: Emit, *, may_import: bool = False) -> None:
        """With `may_import`, a wheel that has code for a newer CPU is tried in the sandbox."""
        self._may_import = may_import
        self._ctx = ctx
        self._emit = emit
        self._trials: dict[Candidate, bool] = {}

    def reject(self, candidate: Candidate, wheel: Path) -> str | None:
        report = self.report(candidate, wheel)
        if self._ctx.settings.strict and report.warnings and not report.unfit:
            return f"it has a warning, and --strict is on: {report.warnings[0].message}"
        return report.unfit

    def report(self, candidate: Candidate, wheel: Path) -> Report:
        cache, created = self._ctx.cache, self._ctx.preparer.locks.current(self._emit).created
        key = digest(
            _FORMAT, __version__, wheel.name, candidate.filename, self._ctx.target, created
        )
        report = cache.load("published-wheels", key, Report)
        if report is None:
            report = self._inspect(candidate, wheel)
            cache.save("published-wheels", key, report)
        if report.needs_trial and not self._imports(candidate, wheel, report):
            machine = self._ctx.target.platform.machine
            return Report(unfit=f"it uses instructions that an {machine} CPU may lack")
        return report

    def _imports(self, candidate: Candidate, wheel: Path, report: Report) -> bool:
        """Try a wheel on the target's CPU. NumPy, for one, picks its newer code as it runs."""
        from builder.wheelhouse.imports import imports_alone

        if self._may_import and candidate not in self._trials:
            self._trials[candidate] = imports_alone(
                candidate, wheel, report.apt_dependencies, self._ctx, self._emit
            )
        return self._trials.get(candidate, False)

    def _inspect(self, candidate: Candidate, path: Path) -> Report:
        ctx, platform = self._ctx, self._ctx.target.platform
        try:
            with (
                ctx.cache.scratch("inspect") as folder,
                open_wheel(path, candidate.filename, ctx.settings) as wheel,
            ):
                inspection = inspect(wheel, platform, folder)
        except BuildFailure as failure:
            if failure.cause is not Cause.BAD_WHEEL:
                raise
            return Report(unfit=failure.message)
        # A root that needs older start files runs on a newer CPU, where a trial proves nothing.
        needs_trial = inspection.import_loads_newer_code and not platform.start_files
        if reason := unfit_reason(inspection, platform, runs=needs_trial):
            return Report(unfit=reason)
        packages = self._packages_with(inspection.external_libraries)
        lacking = tuple(name for name in inspection.external_libraries if name not in packages)
        for soname in lacking:
            # Such a wheel was made for another release of Debian, and a build would mend it.
            versioned = re.fullmatch(r"lib(.+)\.so\.[\d.]+", soname)
            if versioned and ctx.preparer.contents().providers("library", versioned[1]):
                return Report(unfit=f"it needs {soname}, of which the target has another version")
        carried = {b.soname or basename(b.path) for b in inspection.binaries}
        return Report(
            warnings=inspection.warnings,
            apt_dependencies=tuple(sorted(set(packages.values()) - EVERYWHERE)),
            carried=tuple(sorted(carried)),
            lacking=lacking,
            needs_trial=needs_trial,
        )

    def _packages_with(self, sonames: Sequence[str]) -> dict[str, str]:
        if not sonames:
            return {}
        # Most wheels need only what Python does, and then the large Contents index can wait.
        packages = owners(self._ctx.preparer.runtime_root([], self._emit).path, sonames)
        for soname in sonames:
            if soname not in packages:
                for provider in self._ctx.preparer.contents().providers("soname", soname)[:1]:
                    packages[soname] = provider.package
        return packages
