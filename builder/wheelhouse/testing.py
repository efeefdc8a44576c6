"""Runs the user's test command in the target, with the wheels installed as on a board."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TextIO

import msgspec
from packaging.requirements import Requirement

from builder.boards import Board
from builder.cache.unpack import unpack
from builder.environment.runtime import Installation, Piped, board_root, install
from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Noted, Output, Progress
from builder.pipeline.checks.imports import from_apt_hint
from builder.pipeline.context import BuildContext, open_context
from builder.pipeline.debian_packages import packages_with_modules
from builder.pipeline.outputs import Result, host_faults, put_files, writing_output
from builder.provenance.envelope import Signer
from builder.provenance.files import sign_record, signer_for
from builder.records.folder import WheelFolder
from builder.records.model import TestRun
from builder.records.recipe import Recipe
from builder.records.secrets import hider
from builder.records.storage import encode_record
from builder.records.wheelhouse import Tested, Wheelhouse
from builder.resolve.entries import Entry
from builder.resolve.resolved import Resolved
from builder.sandbox.protocol import Command, Mount
from builder.sandbox.watch import limits_for
from builder.sources.folder import pack_any
from builder.targets.configure import BUILD
from builder.tree.request import COMMAND_LINE, Request, project_of
from builder.tree.resolve import held_wheel
from builder.tree.schedule import Observer
from builder.util.files import atomic_copy, atomic_write, sha256_of
from builder.util.text import listed, printable, words_in
from builder.util.trees import make_folder
from builder.wheelhouse.assembly import Assembly
from builder.wheelhouse.imports import pinned_wheels
from builder.wheelhouse.last_test import (
    FailedTest,
    ProjectArchive,
    TestEnvironment,
    remember_failed_test,
)

TEST_FOLDER = f"{BUILD}/test"
"""Where a test starts. It is empty, so that the wheels are imported and not the source."""
_KEPT_LINES = 200
_PROJECT = "{project}"
_ARCHIVE = "project.tar"
_NO_MODULE = re.compile(r"No module named '(\w+)'")


def run_test(house: Wheelhouse, request: Request, ctx: BuildContext, observer: Observer) -> Tested:
    """Run the command, write its log, and add what was run to the record of each build."""
    settings = ctx.settings
    command = settings.test_command or ""
    hide = hider(Recipe(), command)
    run = TestRun(
        command=hide(command),
        requires=tuple(map(hide, settings.test_requires)),
        groups=tuple(words_in(settings.test_group)),
        status=1,
    )
    log, environment = house.folder / f"test-{house.target}.log", None
    with observer.watch("test") as emit, ctx.cache.scratch("test") as folder:
        with (folder / "log").open("w", encoding="utf-8") as draft:
            draft.write(f"$ {run.command}\n")
            output = _Output(draft, hide, emit)
            try:
                with host_faults():
                    environment = _gather(house, request, ctx, _Quiet(observer), folder, emit)
                    installed = tuple(f"{pin.name}=={pin.version}" for pin in environment.wheels)
                    run = msgspec.structs.replace(run, installed=installed, apt=environment.apt)
                    run, failure = _run_everywhere(run, environment, folder, ctx, output)
            except BuildFailure as error:
                failure = output.ended_by(error)
                run = msgspec.structs.replace(run, lines=tuple(output.last))
        if failure and environment:
            hints = _modules_from_apt(failure.lines, environment, ctx, emit)
            failure.hint = " ".join([*hints, failure.hint]).strip()
            failed = FailedTest(ctx.target, environment, run.command, sha256_of(folder / "log"))
            remember_failed_test(settings.wheel_dir, failed, folder / _ARCHIVE, ctx.cache)
        with writing_output():
            put_files({log: folder / "log"}, WheelFolder(house.folder))
            _add_to_records(house, run, None if run.status else signer_for(settings))
    return Tested(run, failure, log)


@contextmanager
def laid_out(
    environment: TestEnvironment, ctx: BuildContext, emit: Emit, archive: Path | None = None
) -> Iterator[tuple[Installation, list[Mount]]]:
    """Install a test's wheels, and make its folders. It may write there, so they are copies.

    `archive` has the project, where the cache does not.
    """
    root = board_root(ctx.preparer, environment.apt, emit)
    wheels = [PinnedWheel(pin, ctx.cache.path_of(pin.sha256)) for pin in environment.wheels]
    emit(Progress("Installing the wheels in the target"))
    with (
        ctx.cache.scratch("test") as folder,
        install(
            wheels, root, ctx.preparer.roots, ctx.settings, sees_system=environment.sees_system
        ) as installation,
    ):
        make_folder(folder / "build/test")
        if project := environment.project:
            archive = archive or ctx.cache.path_of(project.sha256)
            unpack(archive, project.filename, folder / "build/project", ctx.settings)
        yield installation, [Mount(folder / "build", BUILD, writable=True)]


def with_project(text: str) -> str:
    """Replace `{project}` with the place that it stands for."""
    return text.replace(_PROJECT, f"{BUILD}/project")


@dataclass(frozen=True)
class _Output:
    """Shows and logs what a test prints, without its secrets."""

    log: TextIO
    hide: Callable[[str], str]
    emit: Emit
    last: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_LINES))

    def start(self, board: Board | None) -> None:
        self.last.clear()
        if board:
            self.log.write(f"# On {board.name}\n")

    def add(self, lines: tuple[str, ...]) -> None:
        self.emit(Output(lines := tuple(map(self.hide, lines))))
        self.log.writelines(f"{line}\n" for line in lines)
        self.last.extend(line[:1000] for line in lines)

    def ended_by(self, failure: BuildFailure) -> BuildFailure:
        """Give a failure the output that led to it, and log its message."""
        failure.lines = (*self.last, *failure.lines)
        self.add((failure.message,))
        return failure


@dataclass(frozen=True)
class _Quiet:
    """Shows the progress of builds that only the test needs, and keeps their results to itself."""

    observer: Observer

    def watch(self, label: str) -> AbstractContextManager[Emit]:
        return self.observer.watch(label)

    def finished(self, result: Result) -> None:
        pass

    def note(self, text: str) -> None:
        self.observer.note(text)


def _gather(
    house: Wheelhouse,
    request: Request,
    ctx: BuildContext,
    observer: Observer,
    folder: Path,
    emit: Emit,
) -> TestEnvironment:
    """Get all that the test needs, by way of a temporary `folder`."""
    own = _own_wheels(house, request, ctx, observer, folder / "wheels", emit)
    wheels = (*pinned_wheels(house, ctx), *pinned_wheels(own, ctx))
    has_project = _PROJECT in (ctx.settings.test_command or "")
    project = _pack_project(house, request, ctx, folder / _ARCHIVE, emit) if has_project else None
    return TestEnvironment(
        wheels=tuple(wheel.pin for wheel in wheels),
        apt=tuple(sorted({*house.apt_dependencies, *own.apt_dependencies, *request.test.apt})),
        sees_system=house.sees_system,
        project=project,
    )


def _own_wheels(
    house: Wheelhouse,
    request: Request,
    ctx: BuildContext,
    observer: Observer,
    folder: Path,
    emit: Emit,
) -> Wheelhouse:
    """Fill `folder` with the wheels that the test needs beyond those of the wheelhouse."""
    extras = {project_of(entry): entry.extras for entry in request.distinct_entries()}
    entries = []
    held: dict[Resolved, Collection[str]] = {}
    for member in house.members:
        is_whole = ctx.settings.deps or member.name in request.locked
        cached = ctx.cache.add_file(house.folder / member.wheel.filename)
        wheel = held_wheel(member.name, member.version, member.wheel.filename, cached)
        held[wheel] = () if is_whole else extras.get(member.name, ())
        entries.append(Entry(Requirement(member.name), "the wheelhouse", is_locked=is_whole))
    request = request.for_test(entries)
    settings = request.settings.replace(
        wheel_dir=folder,
        log=None,
        config_settings=(),
        no_binary=(),
        test_on=(),
        **dict.fromkeys(("manylinux", "rebuild", "require_hashes", "strict", "verify"), False),
    )
    # A context of its own, since the test's packages may have indexes of their own.
    with open_context(settings, ctx.target, cancel=ctx.cancel, shared=ctx.shared) as own:
        assembly = Assembly(own, observer, emit)
        assembly.gather_around(replace(request, settings=settings), held)
    for record in assembly.house.failures:
        if record.failure:
            raise record.failure.passed_on(f"The test needs {record.package}.")
    return assembly.house


def _pack_project(
    house: Wheelhouse, request: Request, ctx: BuildContext, archive: Path, emit: Emit
) -> ProjectArchive:
    """Write what `{project}` stands for to `archive`."""
    settings, project = ctx.settings, _project_folder(request.entries, request.files)
    if not (project or request.files) and len(request.entries) == 1:
        name = project_of(request.entries[0])
        records = [m.record for m in house.members if m.name == name or not settings.deps]
        source = records[0].source if records and records[0] else None
        if source and (sdist := ctx.cache.file(source.sha256)):
            atomic_copy(sdist, archive)
            return ProjectArchive(source.filename, source.sha256)
    project = (project or Path()).resolve()
    packed = pack_any(project, archive, settings)
    if packed.secrets:
        emit(Noted(f"Left out of the test, as secrets that git ignores: {listed(packed.secrets)}."))
    return ProjectArchive(printable(project.name), sha256_of(archive))


def _project_folder(entries: Sequence[Entry], files: Sequence[Path]) -> Path | None:
    """Find the folder that was named, or else that of a pyproject.toml or a lock file."""
    named = (entry.spec for entry in entries if entry.origin == COMMAND_LINE)
    folders = [spec for spec in named if isinstance(spec, Path) and spec.is_dir()]
    folders += (file.parent for file in files if file.suffix.lower() in (".toml", ".lock"))
    return folders[0] if folders else None


def _run_everywhere(
    run: TestRun, environment: TestEnvironment, folder: Path, ctx: BuildContext, output: _Output
) -> tuple[TestRun, BuildFailure | None]:
    """Run the command on each board, or else in a sandbox. The first failure is the result."""
    shell = Command(["sh", "-c", with_project(ctx.settings.test_command or "")], TEST_FOLDER)
    emit, passed, failed = output.emit, [], []
    boards: Sequence[Board | None] = ctx.boards
    for board in boards or [None]:
        place, flag = (f" on {board.name}", f" --test-on {board.name}") if board else ("", "")
        limits, status = limits_for(ctx.settings, subject=f"The test{place}"), 1
        output.start(board)
        try:
            with laid_out(environment, ctx, emit, folder / _ARCHIVE) as (installation, mounts):
                installation = installation.on(board, ctx.kernels, emit)
                emit(Progress(f"Running the test command{place}"))
                status = installation.run(shell, Piped(output.add, limits, ctx.cancel), mounts)
        except BuildFailure as error:
            output.ended_by(error)
            failed.append((status, tuple(output.last), error))
            continue
        if status:
            failure = BuildFailure(
                Cause.BUILD_ERROR,
                f"`{run.command}` ended with status {status}{place}.",
                hint=f"To run it again by hand: builder shell {ctx.settings.wheel_dir}{flag}",
                lines=list(output.last),
            )
            failed.append((status, failure.lines, failure))
        elif installation.kernel:
            passed.append(installation.kernel)
    status, lines, first = failed[0] if failed else (0, tuple(output.last), None)
    names = tuple(kernel.board.name for kernel in passed)
    packages = tuple(sorted({name for kernel in passed for name in kernel.packages}))
    changes = {"status": status, "lines": lines, "boards": names, "booted_with": packages}
    return msgspec.structs.replace(run, **changes), first


def _modules_from_apt(
    lines: Iterable[str], environment: TestEnvironment, ctx: BuildContext, emit: Emit
) -> Iterator[str]:
    """Say which Debian package has the module that a test's output last says is missing."""
    missing = _NO_MODULE.findall("\n".join(lines))[-1:]
    for module, package in packages_with_modules(ctx, missing, emit).items():
        if not (environment.sees_system and package in environment.apt):
            yield from_apt_hint(module, package)


def _add_to_records(house: Wheelhouse, run: TestRun, signer: Signer | None) -> None:
    for member in house.members:
        if member.record and member.record_file:
            member.record = msgspec.structs.replace(member.record, test=run)
            with atomic_write(member.record_file) as file:
                file.write(encode_record(member.record))
            sign_record(signer, member.record, member.record_file)
