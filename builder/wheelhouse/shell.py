"""A shell in the target with a wheel folder's wheels installed, as a test command finds them."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from builder.environment.runtime import ACTIVATED, board_environment
from builder.errors import UsageError
from builder.events import Emit, Progress
from builder.pipeline.context import open_context
from builder.pipeline.shell import Greet, shell_argv
from builder.records.model import Filename, Wheel
from builder.records.recipe import PackageName, Sha256
from builder.records.storage import read_record
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import Mount
from builder.sandbox.terminal import attach
from builder.settings import Settings
from builder.targets.configure import BUILD, VENV
from builder.targets.definition import load_target
from builder.util.files import sha256_of
from builder.util.userfiles import convert, read_toml
from builder.wheelhouse.folder import LOCK, is_ours, place_for
from builder.wheelhouse.imports import pinned_wheels
from builder.wheelhouse.model import Member, Origin, Wheelhouse


class _File(msgspec.Struct):
    name: Filename
    size: int
    hashes: dict[str, Sha256]


class _Package(msgspec.Struct):
    name: str
    version: str
    wheels: tuple[_File]


class _Ours(msgspec.Struct):
    target: str
    apt: tuple[PackageName, ...]


class _Tool(msgspec.Struct):
    builder: _Ours


class _Lock(msgspec.Struct):
    packages: tuple[_Package, ...]
    tool: _Tool


def is_wheel_folder(path: Path, settings: Settings) -> bool:
    """Say whether this is a place for wheels, and not a project's folder too."""
    if any(os.path.exists(path / name) for name in ("pyproject.toml", "setup.py")):
        return False
    return path == settings.wheel_dir or _has_output(path) or bool(_targets_in(path))


def _has_output(folder: Path) -> bool:
    return os.path.isdir(folder) and (
        is_ours(place_for(folder, LOCK)) or any(folder.glob("*.record.json"))
    )


def _targets_in(folder: Path) -> list[Path]:
    """List the folders that a run for several targets has made."""
    return sorted(filter(_has_output, folder.iterdir())) if os.path.isdir(folder) else []


def open_wheelhouse_shell(
    folder: Path, command: Sequence[str], settings: Settings, emit: Emit, greet: Greet
) -> int:
    """Run `command`, or else a shell, and return its status."""
    target, members = _contents(folder, settings)
    # A target that is given as a file is known by its name only while the flag names it.
    named = (each for each in map(load_target, settings.target) if each.name == target)
    house = Wheelhouse(next(named, None) or load_target(target), folder, members)
    with open_context(settings, house.target) as ctx, ctx.cache.scratch("shell") as scratch:
        runtime = board_environment(ctx.preparer, house.apt_dependencies, settings, emit)
        emit(Progress("Installing the wheels in the target"))
        runtime.install(pinned_wheels(house, ctx), scratch / "venv")
        spec = guest_view(
            runtime.root.path,
            house.target.platform,
            scratch,
            mounts=[Mount(scratch / "venv", VENV), Mount(folder.absolute(), BUILD)],
            environment={**ACTIVATED, "PS1": f"{target}:\\w$ "},
            network=settings.allow_network,
        )
        greet(None, None)
        return attach(ctx.preparer.engine, spec, shell_argv(BUILD, command))


def _contents(folder: Path, settings: Settings) -> tuple[str, list[Member]]:
    """Return the target's name and the wheels: those of the lock, or else of the records."""
    members = []
    if is_ours(path := place_for(folder, LOCK)):
        lock = convert(read_toml(path), _Lock, path)
        target, apt = lock.tool.builder.target, lock.tool.builder.apt
        for package in lock.packages:
            (file,) = package.wheels
            wheel = Wheel(filename=file.name, size=file.size, sha256=file.hashes.get("sha256", ""))
            members.append(_member(package.name, package.version, wheel, apt))
    else:
        files = sorted(folder.glob("*.record.json"), key=os.path.getmtime)
        records = [r for r in map(read_record, files) if r.wheel]
        records = [r for r in records if r.wheel and (folder / r.wheel.filename).exists()]
        if not records:
            inner = ", ".join(map(str, _targets_in(folder)))
            hint = f"Name one of: {inner}." if inner else "Fill it with `builder run`."
            raise UsageError(f"{folder} has no wheels of ours.", hint=hint)
        wanted = [record.target for record in records if record.target in settings.target]
        target = (wanted or [records[-1].target])[0]
        newest = {record.package: record for record in records if record.target == target}
        for name, record in newest.items():
            assert record.wheel
            members.append(_member(name, record.version, record.wheel, record.apt_dependencies))
    for file_name, sha256 in ((m.wheel.filename, m.wheel.sha256) for m in members if m.wheel):
        if not ((path := folder / file_name).is_file() and sha256_of(path) == sha256):
            raise UsageError(f"{path} is missing or changed.", hint="Run `builder run` again.")
    return target, members


def _member(name: str, version: str | None, wheel: Wheel, apt: tuple[str, ...]) -> Member:
    return Member(
        name=name, version=version, origin=Origin.REUSED, wheel=wheel, apt_dependencies=apt
    )
