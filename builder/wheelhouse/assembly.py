"""A wheelhouse of a whole run-time tree: gathered, completed and imported in the target."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Warned
from builder.index.metadata import BadMetadata, Metadata, metadata_of_wheel
from builder.index.pins import pinned_version
from builder.pipeline.context import BuildContext
from builder.pipeline.outputs import Result, writing_output
from builder.recipes.files import recipe_for
from builder.records.folder import WheelFolder
from builder.records.model import BuildWarning, Wheel
from builder.records.storage import read_record
from builder.resolve.failures import ProjectFailure
from builder.resolve.resolved import Resolved
from builder.tree.published import PublishedWheelCheck
from builder.tree.request import Request, project_of
from builder.tree.unmet import for_other_kernels, unmet_requirements
from builder.util.files import atomic_copy
from builder.util.text import listed
from builder.wheelhouse.builds import Build, Builds, record_failure
from builder.wheelhouse.imports import check_imports
from builder.wheelhouse.model import Member, Observer, Origin, Wheelhouse
from builder.wheelhouse.tree import Tree, TreeResolver


def assemble(request: Request, ctx: BuildContext, observer: Observer) -> Wheelhouse:
    with observer.watch("wheelhouse") as emit:
        assembly = Assembly(ctx, observer, emit)
        house = assembly.house
        assembly.gather(request)
        _refuse_newer_code(house)
        if not house.failed:
            assembly.complete_for_other_kernels(request)
            assembly.warn_of_unmet(request)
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
    if not house.failed and (unlisted := sorted(_unlisted(house))):
        observer.note(
            f"Neither the new lock nor a record lists {listed(unlisted)}. "
            f"`builder verify` fails until they are removed from {house.folder}."
        )


def _refuse_newer_code(house: Wheelhouse) -> None:
    """Fail if a wheel has earned only a newer machine's name, so that pip would refuse it."""
    for wheel in filter(None, (member.wheel for member in house.members)):
        if parse_wheel_filename(wheel.filename)[3].isdisjoint(house.target.platform.tag_ranks()):
            raise BuildFailure(
                Cause.BAD_WHEEL,
                f"{wheel.filename} does not install on {house.target.name}.",
                hint="Its warning says why. Mend that with a recipe, or choose another release.",
            )


class Assembly:
    """Fills the wheel folder, and notes in `house` what it puts there."""

    def __init__(self, ctx: BuildContext, observer: Observer, emit: Emit) -> None:
        self.house = Wheelhouse(ctx.target, ctx.settings.wheel_dir, [])
        self._ctx = ctx
        self._observer = observer
        self._emit = emit
        self._check = PublishedWheelCheck(ctx, emit, may_import=True)
        with writing_output():
            self.house.folder.mkdir(parents=True, exist_ok=True)
        self._earlier = {path.name for path in self.house.folder.glob("*.whl")}

    def gather(self, request: Request, held: Mapping[Resolved, Collection[str]] = {}) -> None:
        """Add a request's tree, less the wheels that are `held`. What fails is a member too."""
        with Builds(self._ctx, self._observer, live_log=False) as builds:
            tree = self._add_tree(request, builds, held)
            for failure in tree.unresolved:
                builds.report(result := self._record_unresolved(failure, request))
                self.house.add(Member.of_build(result))

    def complete_for_other_kernels(self, request: Request) -> None:
        """Add what the wheels require only where a 32-bit system runs on a 64-bit kernel.

        The target itself does without these, so one that cannot be had is left out.
        """
        tried: set[str] = set()
        while entries := for_other_kernels(self._metadata(), request, tried):
            names = sorted({project_of(entry) for entry in entries})
            tried.update(names)
            self._observer.note(f"Adding {', '.join(names)}, for boards with a 64-bit kernel.")
            with Builds(self._ctx, self._observer, live_log=False) as builds:
                tree = self._add_tree(request.with_entries(entries), builds, {})
            for failure in tree.unresolved:
                if failure.cause.transient:
                    raise failure
                self._observer.note(f"{failure.project} is left out. {failure.message}")
            for member in self.house.failed:
                failed = member.record and member.record.failure
                if failed and not failed.cause.transient:
                    self.house.members.remove(member)

    def warn_of_unmet(self, request: Request) -> None:
        members = {member.name: member for member in self.house.members}
        for unmet in unmet_requirements(self._metadata(), request):
            self.warn(members[unmet.asker], BuildWarning("unmet", str(unmet)))

    def warn(self, member: Member | None, warning: BuildWarning) -> None:
        self.house.doubts.append(warning)
        if member:
            member.warnings.append(warning)
        subject = f"{member.name} {member.version}: " if member else ""
        self._emit(Warned(warning.kind, subject + warning.message))

    def _metadata(self) -> dict[str, Metadata]:
        found, most = {}, self._ctx.settings.max_members
        for member in self.house.members:
            if member.wheel:
                with suppress(BadMetadata):
                    path = self.house.folder / member.wheel.filename
                    found[member.name] = metadata_of_wheel(path, member.name, most)
        return found

    def _add_tree(
        self, request: Request, builds: Builds, held: Mapping[Resolved, Collection[str]]
    ) -> Tree:
        present = [member.name for member in self.house.members]
        resolver = TreeResolver(request, self._ctx, builds, self._check, self._emit)
        tree = resolver.resolve(held, present)
        for build in tree.builds:
            self.house.add(build.member())
        self._take_published(tree.published)
        self._remove_needless(tree.needless)
        return tree

    def _take_published(self, chosen: Sequence[Resolved]) -> None:
        ctx = self._ctx
        reports = {each: self._check.report(each.candidate, each.path) for each in chosen}
        carried = {soname for report in reports.values() for soname in report.carried}
        for each, report in reports.items():
            candidate, path = each.candidate, each.path
            with writing_output():
                atomic_copy(path, self.house.folder / candidate.filename)
            recipe = recipe_for(ctx.settings, candidate.name, candidate.version, ctx.target.name)
            size = path.stat().st_size
            member = Member(
                name=candidate.name,
                version=str(candidate.version),
                origin=Origin.PUBLISHED,
                wheel=Wheel(filename=candidate.filename, size=size, sha256=path.name),
                apt_dependencies=(*report.apt_dependencies, *recipe.runtime_apt),
            )
            for warning in report.warnings:
                self.warn(member, warning)
            if lacking := [soname for soname in report.lacking if soname not in carried]:
                message = f"It needs {', '.join(lacking)}, which no package of the target has."
                self.warn(member, BuildWarning("load", message))
            self.house.add(member)

    def _record_unresolved(self, failure: ProjectFailure, request: Request) -> Result:
        pins = (
            pinned_version(entry.spec.specifier)
            for entry in request.entries
            if isinstance(entry.spec, Requirement) and entry.project == failure.project
        )
        version = next(filter(None, pins), None)
        return record_failure(self._ctx, failure.project, version, failure.own)

    def _remove_needless(self, builds: Sequence[Build]) -> None:
        """Take away what this run built in vain. What an earlier run left is not ours to take."""
        kept = {member.wheel.filename for member in self.house.members if member.wheel}
        for build in builds:
            wheel = build.member().wheel
            if wheel and wheel.filename in kept:
                continue
            self._observer.note(f"{build.label} turned out not to be needed, and is left out.")
            for name in {wheel.filename, *wheel.aliases} - self._earlier if wheel else ():
                (self.house.folder / name).unlink(missing_ok=True)


def _rivals(house: Wheelhouse) -> Iterator[str]:
    """Yield other wheels of the members' projects in the folder, which pip might prefer."""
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


def _unlisted(house: Wheelhouse) -> set[str]:
    """Name the wheels in the folder that are no member's and have no record."""
    folder = WheelFolder(house.folder)
    wheels = [member.wheel for member in house.members]
    for path in folder.record_files:
        with suppress(UsageError):
            wheels.append(read_record(path).wheel)
    known = {name for wheel in wheels if wheel for name in (wheel.filename, *wheel.aliases)}
    return {path.name for path in folder.wheels} - known
