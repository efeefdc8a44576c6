"""The checks that every wheel gets, whether we built it or it was published."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from builder import events
from builder.cache.unpack import unpack
from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure
from builder.events import Emit, Phase
from builder.pipeline.checks import binaries, compiler, completeness, imports
from builder.pipeline.checks.libraries import debian_libraries
from builder.pipeline.checks.model import OwnBuild, Problem, Subject, unchecked
from builder.pipeline.checks.oldest_cpu import without_unused_code
from builder.pipeline.checks.published import Published
from builder.pipeline.checks.standby import Standby
from builder.pipeline.checks.trial import try_imports
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import packages_with_modules
from builder.pipeline.outcomes import Built, Failed
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import Inspection, inspect

CHECKS: Sequence[Callable[[Subject], Iterable[Problem]]] = (
    binaries.foreign_code,
    binaries.newer_glibc,
    binaries.newer_cpu,
    binaries.pure_tag,
    binaries.small_pages,
    binaries.shared_ptr,
    binaries.absent_libraries,
    completeness.empty,
    completeness.lfs_pointers,
    completeness.dropped_extensions,
    completeness.against_published,
    compiler.undeclared_functions,
    compiler.lax_types,
    compiler.length_formats,
    imports.importing_alone,
)


@dataclass(frozen=True)
class Examination:
    inspection: Inspection
    packages: tuple[str, ...]
    """The Debian packages that the wheel needs on the board."""
    problems: list[Problem]


def examine(
    ctx: BuildContext,
    wheel: PinnedWheel,
    emit: Emit,
    *,
    build: OwnBuild | None = None,
    may_import: bool = True,
    standby: Standby | None = None,
) -> Examination:
    """Observe a wheel, and put it through the checks.

    A published wheel is imported later, with its dependencies. It is imported now only to see
    whether its code for a newer CPU is chosen at run time, as NumPy's is.
    """
    platform, problems = ctx.target.platform, []
    with (
        ctx.cache.scratch("check") as folder,
        open_wheel(wheel.wheel, wheel.pin.filename, ctx.settings) as archive,
    ):
        subject = Subject(archive, inspect(archive, platform, folder), platform, build=build)
        packages = {*build.run.prepared.plan.recipe.runtime_apt} if build else set()
        try:
            if may_import:
                inspection = without_unused_code(ctx, wheel, subject.inspection, emit)
                subject = replace(subject, inspection=inspection)
            subject = replace(subject, libraries=debian_libraries(ctx, subject, emit))
            packages |= subject.libraries.packages
            if build or (may_import and binaries.trial_can_tell(subject, ctx.preparer.engine)):
                (trial,) = try_imports(
                    ctx, [wheel], packages, emit, commands_of=[wheel.pin.name], standby=standby
                )
                sought = imports.alone(subject, trial).sought_modules
                found = packages_with_modules(ctx, sought, emit)
                subject = replace(subject, trial=trial, from_debian=found)
                packages.update(trial.packages)
        except BuildFailure as failure:
            if not (build and failure.cause.transient):
                raise
            problems.append(Problem(unchecked("The wheel was not tried in the target.", failure)))
        problems += (each for check in CHECKS for each in check(subject))
    return Examination(subject.inspection, tuple(sorted(packages)), imports.traced(problems))


def check_build(
    ctx: BuildContext,
    built: Built,
    published: Callable[[], Published | BuildFailure],
    standby: Standby,
    emit: Emit,
) -> Built | Failed:
    """Add a wheel's warnings and Debian packages to the attempt that built it."""
    sdist, path = built.plan.sdist, ctx.cache.path_of(built.wheel.sha256)
    wheel = PinnedWheel.of(built.name, built.version, built.wheel.filename, path)
    with ExitStack() as exits:

        @cache
        def source() -> Path:
            folder = exits.enter_context(ctx.cache.scratch("source")) / "src"
            unpack(sdist.archive, sdist.source.filename, folder, ctx.settings)
            return folder

        try:
            with events.phase(emit, Phase.FINISH, built.name):
                build = OwnBuild(built.run, published(), source)
                found = examine(ctx, wheel, emit, build=build, standby=standby)
        except (BuildFailure, OSError) as error:
            failed = Failed.of(built.plan, built.run, error)
            return replace(failed, name=built.name, version=built.version)
    return replace(
        built,
        apt_dependencies=found.packages,
        warnings=[each.warning for each in found.problems],
        findings=[finding for each in found.problems for finding in each.findings],
    )
