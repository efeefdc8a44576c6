"""A wheelhouse of a whole run-time tree: gathered, completed and imported in the target."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Warned
from builder.index.pins import pinned_version
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import needed_packages
from builder.pipeline.outputs import Result, writing_output
from builder.recipes.files import recipe_for
from builder.records.folder import WheelFolder
from builder.records.model import BuildWarning, Wheel
from builder.records.storage import read_record
from builder.records.wheelhouse import Member, NeededPackage, Origin, Wheelhouse
from builder.resolve.resolved import Resolved
from builder.tree.buildable import Buildable
from builder.tree.model import Node, Tree
from builder.tree.published import Report
from builder.tree.request import Request
from builder.tree.resolution import Held
from builder.tree.resolve import TreeResolver, resolve_tree
from builder.tree.schedule import Builds, Observer
from builder.util.files import atomic_copy
from builder.util.text import listed
from builder.wheelhouse.imports import check_imports


def assemble(request: Request, ctx: BuildContext, observer: Observer) -> Wheelhouse:
    with observer.watch("wheelhouse") as emit:
        assembly = Assembly(ctx, observer, emit)
        house = assembly.house
        tree = assembly.gather(request)
        _refuse_newer_code(house, ctx)
        if not house.failures:
            assembly.warn_of_unmet(tree)
        try:
            for member, warning in check_imports(house, ctx, emit):
                assembly.warn(member, warning)
        except BuildFailure as failure:
            message = f"The wheels were not test-imported. {failure.message}"
            assembly.warn(None, BuildWarning("import", message))
    _note_leftovers(house, observer)
    return house


def _note_leftovers(house: Wheelhouse, observer: Observer) -> None:
    """Name the wheels of earlier runs that will be in the way. They are not ours to remove."""
    if rivals := sorted(_rivals(house)):
        observer.note(
            f"{house.folder} also holds {', '.join(rivals)}. Remove them, or install from the lock."
        )
    if not house.failures and (unlisted := sorted(_unlisted(house))):
        observer.note(
            f"Neither the new lock nor a record lists {listed(unlisted)}. "
            f"`builder verify` fails until they are removed from {house.folder}."
        )


def _refuse_newer_code(house: Wheelhouse, ctx: BuildContext) -> None:
    """Fail if a wheel has earned only a newer machine's name, so that pip would refuse it."""
    for wheel in filter(None, (member.wheel for member in house.members)):
        if parse_wheel_filename(wheel.filename)[3].isdisjoint(ctx.target.platform.tag_ranks()):
            raise BuildFailure(
                Cause.BAD_WHEEL,
                f"{wheel.filename} does not install on {house.target}.",
                hint="Its warning says why. Mend that with a recipe, or choose another release.",
            )


class Assembly:
    """Fills the wheel folder, and notes in `house` what it puts there."""

    def __init__(self, ctx: BuildContext, observer: Observer, emit: Emit) -> None:
        self.house = Wheelhouse(ctx.target.name, ctx.settings.wheel_dir)
        self._ctx = ctx
        self._observer = observer
        self._emit = emit
        with writing_output():
            self.house.folder.mkdir(parents=True, exist_ok=True)
        self._earlier = {path.name for path in self.house.folder.glob("*.whl")}

    def gather(self, request: Request) -> Tree:
        """Add a request's tree. What fails is a member too."""
        with Builds(self._ctx, self._observer) as builds:
            tree = resolve_tree(request, self._ctx, self._emit, builds)
            self._add(tree.nodes.values(), request, builds)
        return tree

    def gather_around(self, request: Request, held: Held) -> None:
        """Add what a request needs beyond the wheels that are `held`."""
        with Builds(self._ctx, self._observer) as builds:
            nodes = TreeResolver(self._ctx, self._emit, builds).gather(request, held)
            self._add(nodes.values(), request, builds)

    def warn_of_unmet(self, tree: Tree) -> None:
        members = {member.name: member for member in self.house.members}
        for unmet in tree.unmet():
            self.warn(members[unmet.edge.asker], BuildWarning("unmet", str(unmet)))
        for project, extra in tree.unknown_extras():
            node = tree.nodes[project]
            message = f"{project} {node.version} does not provide the extra '{extra}'."
            self._emit(Warned("extra", message))

    def warn(self, member: Member | None, warning: BuildWarning) -> None:
        if member:
            member.tree_warnings.append(warning)
        subject = f"{member.name} {member.version}: " if member else ""
        self._emit(Warned(warning.kind, subject + warning.message))

    def _add(self, nodes: Collection[Node], request: Request, builds: Builds) -> None:
        results = dict(builds.results)
        for node in nodes:
            if node.buildable:
                reused = node.buildable in builds.reused
                result = results.pop(node.buildable)
                if result.wheel:
                    member = Member.of_build(result.record, result.record_file, reused=reused)
                    self.house.add(member)
                else:
                    self.house.failures.append(result.record)
            elif node.failure:
                version = _pinned_in(request, node.name)
                result = builds.record_failure(node.name, version, node.failure)
                self.house.failures.append(result.record)
        self._take_published({n.chosen: n.report for n in nodes if n.chosen and n.report})
        self._remove_needless(results)

    def _take_published(self, reports: Mapping[Resolved, Report]) -> None:
        ctx = self._ctx
        carried = {soname for report in reports.values() for soname in report.carried}
        for each, report in reports.items():
            candidate, path = each.candidate, each.path
            with writing_output():
                atomic_copy(path, self.house.folder / candidate.filename)
            recipe = recipe_for(ctx.settings, candidate.name, candidate.version, ctx.target.name)
            size = path.stat().st_size
            names = sorted({*report.apt_dependencies, *recipe.runtime_apt})
            debian = {package.name: package for package in needed_packages(ctx, names)}
            member = Member(
                name=candidate.name,
                version=str(candidate.version),
                origin=Origin.PUBLISHED,
                wheel=Wheel(filename=candidate.filename, size=size, sha256=path.name),
                needs=tuple(NeededPackage.of(name, debian.get(name)) for name in names),
            )
            for warning in report.warnings:
                if warning.lacks not in carried:
                    self.warn(member, warning)
            self.house.add(member)

    def _remove_needless(self, results: Mapping[Buildable, Result]) -> None:
        """Take away what this run built in vain. What an earlier run left is not ours to take."""
        kept = {member.wheel.filename for member in self.house.members if member.wheel}
        for build, result in results.items():
            wheel = result.record.wheel
            if not wheel or wheel.filename in kept:
                continue
            self._observer.note(f"{build.label} turned out not to be needed, and is left out.")
            for name in {wheel.filename, *wheel.aliases} - self._earlier:
                (self.house.folder / name).unlink(missing_ok=True)


def _pinned_in(request: Request, project: str) -> Version | None:
    pins = (
        pinned_version(entry.spec.specifier)
        for entry in request.entries
        if isinstance(entry.spec, Requirement) and entry.project == project
    )
    return next(filter(None, pins), None)


def _rivals(house: Wheelhouse) -> Iterator[str]:
    """Yield other wheels of the members' projects in the folder, which pip might prefer."""
    wheels = {member.name: member.wheel for member in house.members if member.wheel}
    for path in house.folder.glob("*.whl"):
        try:
            name, *_ = parse_wheel_filename(path.name)
        except ValueError:
            continue
        ours = wheels.get(name)
        if ours and path.name not in (ours.filename, *ours.aliases):
            yield path.name


def _unlisted(house: Wheelhouse) -> set[str]:
    """Name the wheels in the folder that are no member's and have no record."""
    folder = WheelFolder(house.folder)
    wheels: list[Wheel | None] = [member.wheel for member in house.members]
    for path in folder.record_files:
        with suppress(UsageError):
            wheels.append(read_record(path).wheel)
    known = {name for wheel in wheels if wheel for name in (wheel.filename, *wheel.aliases)}
    return {path.name for path in folder.wheels} - known
