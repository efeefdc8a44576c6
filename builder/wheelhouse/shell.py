"""A shell in the target with a wheel folder's wheels installed, as a test command finds them."""

import os
from collections.abc import Sequence
from pathlib import Path

from builder.environment.runtime import board_root, install, shell_command
from builder.errors import UsageError
from builder.events import Emit, Progress
from builder.pipeline.context import open_context
from builder.pipeline.shell import Greet
from builder.recipes.files import recipe_from_flags
from builder.records.folder import WheelFolder
from builder.sandbox.protocol import HOME, Mount
from builder.settings import Settings
from builder.targets.configure import BUILD
from builder.targets.definition import load_target
from builder.tree.own_locks import target_of_lock
from builder.util.files import sha256_of
from builder.wheelhouse.imports import pinned_wheels


def is_wheel_folder(path: Path, settings: Settings) -> bool:
    """Say whether this is a place for wheels, and not a project's folder too."""
    if any(os.path.exists(path / name) for name in ("pyproject.toml", "setup.py")):
        return False
    folder = WheelFolder(path)
    has_output = folder.lock_file or folder.record_files or folder.subfolders()
    return path == settings.wheel_dir or bool(has_output)


def open_wheelhouse_shell(
    folder: Path, command: Sequence[str], settings: Settings, emit: Emit, greet: Greet
) -> int:
    """Run `command`, or else a shell, and return its status."""
    house = WheelFolder(folder).read(settings.target)
    for wheel in (member.wheel for member in house.members):
        if not ((path := folder / wheel.filename).is_file() and sha256_of(path) == wheel.sha256):
            raise UsageError(f"{path} is missing or changed.", hint="Run `builder run` again.")
    # A target that is given as a file is known by its name only while the flag names it.
    named = (each for each in map(load_target, settings.target) if each.name == house.target)
    target = next(named, None) or load_target(target_of_lock(house, settings))
    with open_context(settings, target) as ctx:
        root = board_root(
            ctx.preparer, [*house.apt_dependencies, *recipe_from_flags(settings).apt], emit
        )
        emit(Progress("Installing the wheels in the target"))
        with install(pinned_wheels(house, ctx), root, ctx.preparer.roots, settings) as installation:
            greet(None, None)
            shell, mounts = (
                shell_command(command, HOME, target.name),
                [Mount(folder.absolute(), BUILD)],
            )
            return installation.run(shell, None, mounts, network=settings.allow_network)
