"""The virtual environment that every format holds."""

import os
import shlex
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from installer.utils import parse_entrypoints

from builder.environment.venv import Venv
from builder.errors import UsageError, did_you_mean
from builder.events import Emit, Progress, ignore
from builder.pack.application import Application
from builder.pipeline.context import BuildContext
from builder.records.wheelhouse import Member
from builder.util.files import walk
from builder.util.text import listed
from builder.util.trees import put_file
from builder.wheelhouse.imports import pinned_wheels
from builder.wheels.archive import data_place, open_wheel

BILL = "sbom.cdx.json"
_CHECKED_HASH = (0b11).to_bytes(4, "little")


def install(
    app: Application,
    members: Sequence[Member],
    folder: Path,
    prefix: str,
    ctx: BuildContext,
    emit: Emit,
) -> None:
    """Make in `folder` an environment with some members, which works once it is at `prefix`."""
    root = ctx.preparer.runtime_root([], emit)
    emit(Progress("Installing the wheels, and compiling bytecode"))
    names = {member.name for member in members}
    wheels = [each for each in pinned_wheels(app.house, ctx) if each.pin.name in names]
    with ctx.cache.scratch("pack") as linked:
        roots, sees_system = ctx.preparer.roots, app.house.sees_system
        venv = Venv(linked, root, roots, ctx.settings, prefix, sees_system=sees_system)
        venv.install(wheels, ignore)
        # Those files are hard links into the cache, and must not be changed.
        shutil.copytree(linked, folder, symlinks=True)
    for entry in walk(folder):
        if entry.name.endswith(".pyc") and entry.is_file(follow_symlinks=False):
            _check_against_source(entry.path)


def add_bill(app: Application, folder: Path) -> None:
    put_file(folder, BILL, app.bill)


def commands_of(app: Application, ctx: BuildContext) -> list[str]:
    """Name the files that the project puts in `bin`."""
    if not app.project:
        return []
    filename = app.project.wheel.filename
    with open_wheel(app.house.folder / filename, filename, ctx.settings) as wheel:
        places = filter(None, map(data_place, wheel.names))
        names = {path for key, path in places if key == "scripts" and "/" not in path}
        if (entry_points := f"{wheel.dist_info}/entry_points.txt") in wheel.names:
            with wheel.open(entry_points) as file:
                names.update(name for name, *_ in parse_entrypoints(file.read().decode()))
    return sorted(names)


def command_line(text: str, folders: Iterable[Path], prefix: str) -> list[str]:
    """Split --command, whose program is in the `bin` of one of `folders`, or has a full path."""
    try:
        program, *arguments = shlex.split(text)
    except ValueError:
        message = f"--command: {text!r:.200} is not a command."
        raise UsageError(message, hint="Write it as for a shell: 'python -m app'.") from None
    programs = sorted({name for folder in folders for name in os.listdir(folder / "bin")})
    if not (program in programs or program.startswith("/")):
        raise UsageError(
            f"--command: the environment has no program named {program!r:.100}.",
            hint=did_you_mean(program, programs) or f"It has {listed(programs)}.",
        )
    return [os.path.join(prefix, "bin", program), *arguments]


def add_command(name: str, text: str, folder: Path, prefix: str) -> str:
    """See that `bin` has a file which runs --command, and return its name."""
    words = command_line(text, [folder], prefix)
    program = words[0].removeprefix(f"{prefix}/bin/")
    if len(words) == 1 and "/" not in program and not (folder / "bin" / program).is_symlink():
        return program
    if os.path.lexists(folder / "bin" / name):
        raise UsageError(
            f"--command would become the program {name}, which the environment has already.",
            hint="Leave --command out, or give another --name.",
        )
    put_file(folder, f"bin/{name}", f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n', 0o755)
    return name


def _check_against_source(bytecode: str) -> None:
    """Set the flag of PEP 552 without which Python would ignore an edit on the board."""
    with open(bytecode, "r+b") as file:
        if file.read(8)[4:] == (0b01).to_bytes(4, "little"):
            file.seek(4)
            file.write(_CHECKED_HASH)
