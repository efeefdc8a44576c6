"""Runs the user's test command in the target, with the wheels installed as on a board."""

from collections import deque
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from packaging.requirements import Requirement

from builder.cache.unpack import unpack
from builder.environment.runtime import Piped, board_root, install
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Noted, Output, Progress
from builder.pipeline.context import BuildContext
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
from builder.sandbox.protocol import Command, Mount, OnOutput
from builder.sandbox.watch import limits_for
from builder.sources.folder import pack_any
from builder.targets.configure import BUILD
from builder.tree.request import COMMAND_LINE, Request, project_of
from builder.tree.resolve import held_wheel
from builder.tree.schedule import Observer
from builder.util.files import atomic_write
from builder.util.text import listed
from builder.util.trees import make_folder
from builder.wheelhouse.assembly import Assembly
from builder.wheelhouse.imports import pinned_wheels

_KEPT_LINES = 200
_PROJECT = "{project}"


def run_test(house: Wheelhouse, request: Request, ctx: BuildContext, observer: Observer) -> Tested:
    """Run the command, write its log, and add what was run to the record of each build."""
    settings = ctx.settings
    command, requires = settings.test_command or "", settings.test_requires
    hide = hider(Recipe(), command)
    run = TestRun(
        command=hide(command),
        requires=tuple(map(hide, requires)),
        status=1,
    )
    log, last = house.folder / f"test-{house.target}.log", deque[str](maxlen=_KEPT_LINES)
    failure = None
    with observer.watch("test") as emit, ctx.cache.scratch("test") as folder:
        with (folder / "log").open("w", encoding="utf-8") as draft:

            def listen(lines: tuple[str, ...]) -> None:
                emit(Output(lines := tuple(map(hide, lines))))
                draft.writelines(f"{line}\n" for line in lines)
                last.extend(line[:1000] for line in lines)

            draft.write(f"$ {run.command}\n")
            try:
                with host_faults():
                    whole = _with_requirements(house, request, ctx, _Quiet(observer), folder, emit)
                    run = msgspec.structs.replace(
                        run,
                        installed=tuple(f"{m.name}=={m.version}" for m in whole.members),
                        apt=tuple(whole.apt_dependencies),
                    )
                    if _PROJECT in command:
                        _copy_project(house, request, ctx, make_folder(folder / "build"), emit)
                    status = _run(command, whole, ctx, folder, listen, emit)
                run = msgspec.structs.replace(run, status=status)
                if status:
                    message = f"`{run.command}` ended with status {status}."
                    hint = f"To look around: builder shell {settings.wheel_dir}"
                    failure = BuildFailure(Cause.BUILD_ERROR, message, hint=hint, lines=list(last))
            except BuildFailure as error:
                failure = error
                failure.lines = (*last, *error.lines)
                listen((failure.message,))
        run = msgspec.structs.replace(run, lines=tuple(last))
        with writing_output():
            put_files({log: folder / "log"}, WheelFolder(house.folder))
            _add_to_records(house, run, None if run.status else signer_for(settings))
    return Tested(run, failure, log)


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


def _with_requirements(
    house: Wheelhouse,
    request: Request,
    ctx: BuildContext,
    observer: Observer,
    folder: Path,
    emit: Emit,
) -> Wheelhouse:
    """Return the wheelhouse with all else that the test needs, which stays out of its folder."""
    extras = {project_of(entry): entry.extras for entry in request.distinct_entries()}
    entries = list(request.test_requires)
    held: dict[Resolved, Collection[str]] = {}
    for member in house.members:
        is_whole = ctx.settings.deps or member.name in request.locked
        cached = ctx.cache.add_file(house.folder / member.wheel.filename)
        wheel = held_wheel(member.name, member.version, member.wheel.filename, cached)
        held[wheel] = () if is_whole else extras.get(member.name, ())
        entries.append(Entry(Requirement(member.name), "the wheelhouse", is_locked=is_whole))
    settings = ctx.settings.replace(
        wheel_dir=folder / "wheels",
        log=None,
        config_settings=(),
        no_binary=(),
        **dict.fromkeys(("manylinux", "rebuild", "require_hashes", "strict", "verify"), False),
    )
    assembly = Assembly(replace(ctx, settings=settings), observer, emit)
    assembly.gather_around(replace(request.with_entries(entries), settings=settings), held)
    for record in assembly.house.failures:
        if record.failure:
            raise record.failure.passed_on(f"The test needs {record.package}.")
    return replace(house, members=[*house.members, *assembly.house.members])


def _copy_project(
    house: Wheelhouse, request: Request, ctx: BuildContext, build: Path, emit: Emit
) -> None:
    """Lay out what `{project}` stands for. The test may write there, so it is a copy."""
    settings, project = ctx.settings, _project_folder(request.entries, request.files)
    if not (project or request.files) and len(request.entries) == 1:
        name = project_of(request.entries[0])
        records = [m.record for m in house.members if m.name == name or not settings.deps]
        source = records[0].source if records and records[0] else None
        if source and (archive := ctx.cache.file(source.sha256)):
            unpack(archive, source.filename, build / "project", settings)
            return
    archive, project = build.with_name("project.tar"), (project or Path()).resolve()
    packed = pack_any(project, archive, settings)
    if packed.secrets:
        emit(Noted(f"Left out of the test, as secrets that git ignores: {listed(packed.secrets)}."))
    unpack(archive, project.name, build / "project", settings)


def _project_folder(entries: Sequence[Entry], files: Sequence[Path]) -> Path | None:
    """Find the folder that was named, or else that of a pyproject.toml or a lock file."""
    named = (entry.spec for entry in entries if entry.origin == COMMAND_LINE)
    folders = [spec for spec in named if isinstance(spec, Path) and spec.is_dir()]
    folders += (file.parent for file in files if file.suffix.lower() in (".toml", ".lock"))
    return folders[0] if folders else None


def _run(
    command: str, whole: Wheelhouse, ctx: BuildContext, folder: Path, listen: OnOutput, emit: Emit
) -> int:
    root = board_root(ctx.preparer, whole.apt_dependencies, emit)
    # An empty folder, so that the installed wheels are imported and not the source.
    make_folder(folder / "build/test")
    shell = Command(["sh", "-c", command.replace(_PROJECT, f"{BUILD}/project")], f"{BUILD}/test")
    piped = Piped(listen, limits_for(ctx.settings, subject="The test"), ctx.cancel)
    emit(Progress("Installing the wheels in the target"))
    with install(pinned_wheels(whole, ctx), root, ctx.preparer.roots, ctx.settings) as installation:
        emit(Progress("Running the test command"))
        return installation.run(shell, piped, [Mount(folder / "build", BUILD, writable=True)])


def _add_to_records(house: Wheelhouse, run: TestRun, signer: Signer | None) -> None:
    for member in house.members:
        if member.record and member.record_file:
            member.record = msgspec.structs.replace(member.record, test=run)
            with atomic_write(member.record_file) as file:
                file.write(encode_record(member.record))
            sign_record(signer, member.record, member.record_file)
