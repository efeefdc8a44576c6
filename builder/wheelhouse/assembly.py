"""Gathers the wheels of a run-time tree into a folder, and takes out those that are broken."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from builder.errors import BuildFailure, Cause, WarningKind
from builder.events import Emit, Repairing, Warned
from builder.index.pins import pinned_version
from builder.index.urls import is_local, path_of
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import needed_packages
from builder.pipeline.outputs import Result, writing_output
from builder.pipeline.verdicts import judge
from builder.recipes.files import accepted_kinds, recipe_for
from builder.records.folder import envelope_of
from builder.records.model import BuildWarning, Wheel
from builder.records.recipe import Recipe
from builder.records.storage import encode_record
from builder.records.wheelhouse import Member, NeededPackage, Origin, Wheelhouse
from builder.resolve.resolved import Resolved
from builder.targets.debian.locks import Packages
from builder.tree.model import Node, Tree
from builder.tree.published import Report
from builder.tree.request import Request
from builder.tree.resolution import Held
from builder.tree.resolve import TreeResolver, resolve_tree
from builder.tree.schedule import Builds, Observer
from builder.util.files import atomic_copy
from builder.util.url_secrets import without_secrets
from builder.wheelhouse.imports import check_imports, numpy_of
from builder.wheelhouse.requirements import check_requirements
from builder.wheelhouse.restore import Restored, accepted_in, remember_build, restore
from builder.wheelhouse.shadowing import check_shadowing
from builder.wheelhouse.updates import (
    around_lock,
    as_text,
    keeping_versions,
    kept_members,
    names_indexes,
    requested,
)

Findings = list[tuple[Member, BuildWarning]]


def assemble(
    request: Request,
    earlier: Wheelhouse | None,
    ctx: BuildContext,
    observer: Observer,
    folder: Path,
) -> Wheelhouse:
    """Fill an empty `folder`. A project that fails, or is broken, does not stop the others."""
    lock, preferring = request.lock, keeping_versions(request, earlier)
    with observer.watch("wheelhouse") as emit, Builds(ctx, observer, folder=folder) as builds:
        assembly = Assembly(ctx, observer, emit, folder)
        restored = restore(lock, kept_members(request), ctx, builds, emit) if lock else Restored()
        whole = around_lock(preferring, restored.wheels.values())
        tree = resolve_tree(whole, ctx, emit, builds)
        assembly.add(tree.nodes.values(), whole, builds, restored)
        house = assembly.house
        _describe(house, request, tree, earlier)
        house.system_packages = _needs(ctx, ctx.settings.system_package)
        house.system_distributions = tree.from_system
        found = assembly.import_all()
        if assembly.rebuild_for_numpy(found, tree, builds):
            found = assembly.import_all()
        if house.failures:  # No wheel is to blame for one that is not there.
            found = [(member, each) for member, each in found if not each.lacks]
        else:
            found += check_requirements(house, tree, request)
            found += check_shadowing(house, tree.system, ctx, emit)
        for member in list(house.members):
            own = [warning for subject, warning in found if subject is member]
            assembly.settle(member, own, builds)
    return house


class Assembly:
    """Fills a folder, and notes in `house` what it puts there."""

    def __init__(
        self, ctx: BuildContext, observer: Observer, emit: Emit, folder: Path | None = None
    ) -> None:
        self.house = Wheelhouse(ctx.target.name, folder or ctx.settings.wheel_dir)
        self._ctx = ctx
        self._observer = observer
        self._emit = emit
        self._results: dict[str, Result] = {}
        self._locked: dict[str, Member] = {}

    def gather_around(self, request: Request, held: Held) -> None:
        """Add what a request needs beyond the wheels that are `held`."""
        with Builds(self._ctx, self._observer) as builds:
            nodes = TreeResolver(self._ctx, self._emit, builds).gather(request, held)
            self.add(nodes.values(), request, builds, Restored())

    def add(
        self, nodes: Collection[Node], request: Request, builds: Builds, restored: Restored
    ) -> None:
        """Make each node a member or a failure, and remove what was built in vain."""
        results, locked = dict(builds.results), request.lock.by_name if request.lock else {}
        failures = dict(restored.failures)
        for node in nodes:
            is_kept = node.chosen and node.chosen in request.kept
            buildable = restored.builds.get(node.name) if is_kept else node.buildable
            result = results.pop(buildable) if buildable else None
            if result and result.record.failure:
                self.house.failures.append(result.record)
            elif is_kept:
                self._keep(locked[node.name], result, reused=buildable in builds.reused)
            elif result:
                self._add_built(result, reused=buildable in builds.reused).path = self._path(node)
            elif node.failure:
                failures[node.name] = node.failure
        for name, failure in failures.items():
            result = builds.record_failure(name, _pinned_in(request, name), failure)
            self.house.failures.append(result.record)
        self._take_published([(n, n.chosen, n.report) for n in nodes if n.chosen and n.report])
        for buildable, result in results.items():
            if result.wheel:
                self._observer.note(f"{buildable.label} turned out not to be needed.")
                self._remove(result)
            elif buildable in restored.builds.values():
                self.house.failures.append(result.record)

    def import_all(self) -> Findings:
        """Import the members together. Raises BuildFailure if that could not be done."""
        found, settings = [], self._ctx.settings
        for member, warning in check_imports(
            self.house, self._ctx, self._emit, named=self.house.roots
        ):
            if member:
                found.append((member, warning))
            elif failure := judge([warning], settings, settings.accept)[1]:
                raise failure
            else:
                self._emit(Warned(warning.kind, warning.message))
        return found

    def rebuild_for_numpy(self, found: Findings, tree: Tree, builds: Builds) -> bool:
        """Build again, against the NumPy that is held, what fails to import with it."""
        held, again = numpy_of(self.house), {}
        for member, warning in found if held and not self._ctx.settings.no_repair else ():
            buildable, is_its_fault = (
                tree.nodes[member.name].buildable,
                warning.kind == WarningKind.NUMPY,
            )
            if held and buildable and is_its_fault and warning.kind not in self._accepted(member):
                self._emit(Repairing(f"{member.name}: {warning.message}", f"NumPy {held.version}"))
                recipe = Recipe(build_constraints=(f"numpy=={held.version}",))
                again[member.name] = replace(buildable, extra=recipe)
        earlier = self.house.by_name
        for name in again:
            self.house.members.remove(earlier[name])
            self._remove(self._results.pop(name))
        builds.add(again.values())
        while builds.advance():
            pass
        for name, buildable in again.items():
            if (result := builds.results[buildable]).wheel:
                member = self._add_built(result, reused=buildable in builds.reused)
                member.path, member.requires = earlier[name].path, earlier[name].requires
            else:
                self.house.failures.append(result.record)
        return bool(again)

    def settle(self, member: Member, found: Sequence[BuildWarning], builds: Builds) -> None:
        """Keep a member with its warnings, or turn it into a failure."""
        # A build has judged and told its own warnings.
        own = [] if member.name in self._results else list(member.warnings)
        marked, failure = judge([*own, *found], self._ctx.settings, self._accepted(member))
        for each in marked:
            if not each.is_fatal:
                text = f"{member.name} {member.version}: {each.message} {each.hint}".strip()
                self._emit(Warned(each.kind, text))
        member.warnings[: len(own)] = marked[: len(own)]
        member.tree_warnings = list(marked[len(own) :])
        result = self._results.get(member.name)
        if failure := failure or self._unfit(member):
            self.house.members.remove(member)
            for name in (member.wheel.filename, *member.wheel.aliases):
                (self.house.folder / name).unlink(missing_ok=True)
            version = Version(member.version)
            failed = builds.record_failure(member.name, version, failure, marked, result)
            self.house.failures.append(failed.record)
        elif result:
            remember_build(member, self._ctx.cache)
            _record_acceptance(member, result)

    def _accepted(self, member: Member) -> set[WarningKind]:
        locked = self._locked.get(member.name)
        own = accepted_kinds(self._ctx.settings, member.name, member.version, self.house.target)
        return own | accepted_in(locked) if locked else own

    def _add_built(self, result: Result, *, reused: bool) -> Member:
        member = Member.of_build(result.record, result.record_file, reused=reused)
        self._results[member.name] = result
        self.house.add(member)
        return member

    def _keep(self, locked: Member, result: Result | None, *, reused: bool) -> None:
        """Add a member of the named lock, as the lock describes it."""
        self._locked[locked.name] = locked
        if result and not locked.inputs:
            member = self._add_built(result, reused=reused)
            member.needs += tuple(p for p in locked.needs if p.name not in member.apt_dependencies)
            return
        member = replace(locked, warnings=list(locked.warnings), record=None, record_file=None)
        if result:
            member.origin = Origin.REUSED if reused else Origin.BUILT
            member.record, member.record_file = result.record, result.record_file
            self._results[member.name] = result
        else:
            self._copy(member.wheel)
        self.house.add(member)

    def _take_published(self, published: Sequence[tuple[Node, Resolved, Report]]) -> None:
        ctx = self._ctx
        carried = {soname for *_, report in published for soname in report.carried}
        # One question to apt for all, which takes as long as one for a single package.
        known = needed_packages(ctx, {n for *_, each in published for n in each.apt_dependencies})
        for node, chosen, report in published:
            candidate, path = chosen.candidate, chosen.path
            recipe = recipe_for(ctx.settings, candidate.name, candidate.version, ctx.target.name)
            names = sorted({*report.apt_dependencies, *recipe.runtime_apt})
            member = Member(
                name=candidate.name,
                version=str(candidate.version),
                origin=Origin.PUBLISHED,
                wheel=Wheel(
                    filename=candidate.filename, size=path.stat().st_size, sha256=path.name
                ),
                needs=_needs(ctx, names, known),
                warnings=[each for each in report.warnings if each.lacks not in carried],
                url=None if is_local(candidate.url) else without_secrets(candidate.url),
                path=self._path(node),
                is_local=is_local(candidate.url),
            )
            self._copy(member.wheel)
            self.house.add(member)

    def _path(self, node: Node) -> str | None:
        """Say where a node's local file or folder is. One in the wheel folder goes by its name."""
        source = node.buildable.subject if node.buildable else None
        if node.chosen and is_local(url := node.chosen.candidate.url):
            source = path_of(url)
        if not isinstance(source, Path):
            return None
        if source.is_file() and source.parent.resolve() == self._ctx.settings.wheel_dir.resolve():
            return source.name
        return _below_here(source)

    def _copy(self, wheel: Wheel) -> None:
        with writing_output():
            for name in (wheel.filename, *wheel.aliases):
                atomic_copy(self._ctx.cache.path_of(wheel.sha256), self.house.folder / name)

    def _remove(self, result: Result) -> None:
        """Remove a build's files, unless a member has written its own under their names."""
        wheel, members = result.record.wheel, self.house.members
        kept = {name for each in members for name in (each.wheel.filename, *each.wheel.aliases)}
        for name in {wheel.filename, *wheel.aliases} - kept if wheel else ():
            (self.house.folder / name).unlink(missing_ok=True)
        if all(member.record_file != result.record_file for member in members):
            for path in (result.log, result.record_file, envelope_of(result.record_file)):
                path.unlink(missing_ok=True)

    def _unfit(self, member: Member) -> BuildFailure | None:
        """Fail a wheel that has earned only a newer machine's name, so that pip would refuse it."""
        filename, target = member.wheel.filename, self._ctx.target
        if not parse_wheel_filename(filename)[3].isdisjoint(target.platform.tag_ranks()):
            return None
        hint = "Its warning says why. Mend that with a recipe, or choose another release."
        return BuildFailure(
            Cause.BAD_WHEEL, f"{filename} does not install on {target.name}.", hint=hint
        )


def _needs(
    ctx: BuildContext, names: Sequence[str], known: Packages = ()
) -> tuple[NeededPackage, ...]:
    debian = {package.name: package for package in needed_packages(ctx, names, known)}
    return tuple(NeededPackage.of(name, debian.get(name)) for name in names)


def _describe(house: Wheelhouse, request: Request, tree: Tree, earlier: Wheelhouse | None) -> None:
    """Add what a lock says beyond its wheels."""
    lock, settings = request.lock, request.settings
    house.requested = requested(request, tree)
    house.own_indexes = lock.own_indexes if lock else names_indexes(settings)
    folders = (_below_here(Path(place)) for place in settings.find_links if os.path.isdir(place))
    house.find_links = lock.find_links if lock else tuple(filter(None, folders))
    requires: dict[str, set[str]] = {}
    for edge in tree.edges():
        requires.setdefault(edge.asker, set()).add(as_text(edge.requirement))
    for member in house.members:
        member.requires = tuple(sorted(requires.get(member.name, ())))
        before = earlier.by_name.get(member.name) if earlier else None
        # --find-links has found the copy that an earlier run made.
        if before and member.path == member.wheel.filename and before.wheel == member.wheel:
            member.url, member.path, member.is_local = before.url, before.path, before.is_local


def _record_acceptance(member: Member, result: Result) -> None:
    """Have a built member's record say what was accepted of it among the others."""
    record = result.record
    if new := [w for w in member.tree_warnings if w.accepted and w not in record.warnings]:
        member.record = msgspec.structs.replace(record, warnings=(*record.warnings, *new))
        result.record_file.write_bytes(encode_record(member.record))


def _below_here(path: Path) -> str | None:
    """Return a path relative to the working folder. Any other would be a path of the host."""
    relative = os.path.relpath(path)
    return relative if relative.isprintable() and ".." not in Path(relative).parts else None


def _pinned_in(request: Request, project: str) -> Version | None:
    pins = (
        pinned_version(entry.spec.specifier)
        for entry in request.entries
        if isinstance(entry.spec, Requirement) and entry.project == project
    )
    return next(filter(None, pins), None)
