"""A wheelhouse of a whole run-time tree: gathered, imported in the target, and locked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from builder.errors import BuildFailure
from builder.events import Emit, Warned, ignore
from builder.index.pins import pinned_version
from builder.pipeline.context import BuildContext
from builder.pipeline.outputs import Result, open_log, write_outputs, writing_output
from builder.pipeline.recording import failed_record
from builder.recipes.files import recipe_for
from builder.records.journal import Journal
from builder.records.model import BuildWarning, Wheel
from builder.resolve.failures import ProjectFailure
from builder.resolve.resolved import Resolved
from builder.util.files import atomic_copy
from builder.wheelhouse.builds import Build, Builds
from builder.wheelhouse.imports import check_imports
from builder.wheelhouse.lockfile import write_lock, write_pins
from builder.wheelhouse.model import Member, Observer, Origin, Wheelhouse
from builder.wheelhouse.published import PublishedWheelCheck
from builder.wheelhouse.request import Request
from builder.wheelhouse.tree import TreeResolver


def assemble(request: Request, ctx: BuildContext, observer: Observer) -> Wheelhouse:
    folder = ctx.settings.wheel_dir
    with writing_output():
        folder.mkdir(parents=True, exist_ok=True)
    with observer.watch("wheelhouse") as emit, Builds(ctx, observer, live_log=False) as builds:
        check = PublishedWheelCheck(ctx, emit)
        tree = TreeResolver(request, ctx, builds, check, emit).resolve()
        house = Wheelhouse(ctx.target, folder, [build.member() for build in tree.builds])
        _take_published(tree.published, house, ctx, check, emit)
        for unresolved in tree.unresolved:
            builds.report(result := _record_unresolved(unresolved, request, ctx))
            house.members.append(Member.of_build(result))
        house.members.sort(key=lambda member: member.name)
        _remove_needless(tree.needless, house, observer)
        try:
            for member, warning in check_imports(house, ctx, emit):
                _warn(house, member, warning, emit)
        except BuildFailure as failure:
            message = f"The wheels were not test-imported. {failure.message}"
            _warn(house, None, BuildWarning("import", message), emit)
    if rivals := sorted(_rivals(house)):
        observer.note(
            f"{folder} also holds {', '.join(rivals)}. Remove them, or install from the lock."
        )
    if not house.failed:
        house.lock, house.pins = write_lock(house), write_pins(house)
    return house


def _take_published(
    chosen: Sequence[Resolved],
    house: Wheelhouse,
    ctx: BuildContext,
    check: PublishedWheelCheck,
    emit: Emit,
) -> None:
    reports = {each: check.report(each.candidate, each.path) for each in chosen}
    carried = {soname for report in reports.values() for soname in report.carried}
    for each, report in reports.items():
        candidate, path = each.candidate, each.path
        atomic_copy(path, house.folder / candidate.filename)
        recipe = recipe_for(ctx.settings, candidate.name, candidate.version, ctx.target.name)
        member = Member(
            name=candidate.name,
            version=str(candidate.version),
            origin=Origin.PUBLISHED,
            wheel=Wheel(filename=candidate.filename, size=path.stat().st_size, sha256=path.name),
            apt_dependencies=(*report.apt_dependencies, *recipe.runtime_apt),
        )
        for warning in report.warnings:
            _warn(house, member, warning, emit)
        if lacking := [soname for soname in report.lacking if soname not in carried]:
            message = f"It needs {', '.join(lacking)}, which no package of the target has."
            _warn(house, member, BuildWarning("load", message), emit)
        house.members.append(member)


def _warn(house: Wheelhouse, member: Member | None, warning: BuildWarning, emit: Emit) -> None:
    house.doubts.append(warning)
    if member:
        member.warnings.append(warning)
    subject = f"{member.name} {member.version}: " if member else ""
    emit(Warned(warning.kind, subject + warning.message))


def _record_unresolved(failure: ProjectFailure, request: Request, ctx: BuildContext) -> Result:
    """Write a log and a record for a project that never came to be built."""
    pins = (
        pinned_version(entry.spec.specifier)
        for entry in request.entries
        if isinstance(entry.spec, Requirement)
        and canonicalize_name(entry.spec.name) == failure.project
    )
    identity = failure.project, next(filter(None, pins), None)
    own = BuildFailure(failure.own_cause, failure.message, hint=failure.hint, lines=failure.lines)
    ctx = replace(ctx, settings=ctx.settings.replace(log=None))
    with open_log(ctx, ignore) as log:
        return write_outputs(ctx, failed_record(ctx, Journal(log.emit), *identity, own), log)


def _remove_needless(builds: Sequence[Build], house: Wheelhouse, observer: Observer) -> None:
    kept = {member.wheel.filename for member in house.members if member.wheel}
    for build in builds:
        wheel = build.member().wheel
        if wheel and wheel.filename in kept:
            continue
        observer.note(f"{build.label} turned out not to be needed, and is left out.")
        for name in (wheel.filename, *wheel.aliases) if wheel else ():
            (house.folder / name).unlink(missing_ok=True)


def _rivals(house: Wheelhouse) -> Iterator[str]:
    """Other wheels of the members' projects in the folder, which pip might prefer."""
    wheels = {member.name: member.wheel for member in house.members if member.wheel}
    fitting = house.target.platform.tag_ranks()
    for path in house.folder.glob("*.whl"):
        try:
            name, _, _, tags = parse_wheel_filename(path.name)
        except ValueError:
            continue
        ours = wheels.get(name)
        if ours and path.name not in (ours.filename, *ours.aliases) and tags & fitting.keys():
            yield path.name
