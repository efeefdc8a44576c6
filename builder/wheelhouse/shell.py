"""A shell in the target with a wheel folder's wheels installed, as a test command finds them."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from builder.boards import Board
from builder.cache.store import Cache
from builder.environment.runtime import board_root, install, shell_command
from builder.errors import UsageError
from builder.events import Emit, Noted, Progress
from builder.pipeline.context import BuildContext, open_context
from builder.recipes.files import recipe_from_flags
from builder.records.folder import WheelFolder
from builder.sandbox.protocol import HOME, Mount
from builder.settings import Settings
from builder.targets.configure import BUILD
from builder.targets.definition import load_target
from builder.tree.own_locks import target_of_lock
from builder.tree.request import system_packages
from builder.util.files import sha256_of
from builder.wheelhouse.imports import pinned_wheels
from builder.wheelhouse.last_test import FailedTest, failed_test
from builder.wheelhouse.testing import TEST_FOLDER, laid_out, with_project

Greet = Callable[[str | None], None]
"""Called last, with the test command that failed, if the shell is in its environment."""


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
    if test := _failed_test_of(folder, settings, emit):
        return _open_test_shell(test, command, settings, emit, greet)
    house = WheelFolder(folder).read(settings.target)
    for wheel in (member.wheel for member in house.members):
        if not ((path := folder / wheel.filename).is_file() and sha256_of(path) == wheel.sha256):
            raise UsageError(f"{path} is missing or changed.", hint="Run `builder run` again.")
    # A target that is given as a file is known by its name only while the flag names it.
    named = (each for each in map(load_target, settings.target) if each.name == house.target)
    target = next(named, None) or load_target(target_of_lock(house, settings))
    with open_context(settings, target) as ctx:
        system = system_packages(target, settings, house)
        apt = [*house.apt_dependencies, *system, *recipe_from_flags(settings).apt]
        root, wheels = board_root(ctx.preparer, apt, emit), pinned_wheels(house, ctx)
        emit(Progress("Installing the wheels in the target"))
        with install(
            wheels, root, ctx.preparer.roots, settings, sees_system=bool(system)
        ) as installation:
            installation = installation.on(_board(ctx), ctx.kernels, emit)
            greet(None)
            shell, mounts = (
                shell_command(command, HOME, target.name),
                [Mount(folder.absolute(), BUILD)],
            )
            return installation.run(shell, None, mounts, network=settings.allow_network)


def _board(ctx: BuildContext) -> Board | None:
    if ctx.boards and ctx.settings.allow_network:
        message = "--allow-network cannot go with --test-on: a booted board has no network."
        raise UsageError(message, hint="Leave out one of the two.")
    return next(iter(ctx.boards), None)


def _failed_test_of(folder: Path, settings: Settings, emit: Emit) -> FailedTest | None:
    """Return the last run's test if it failed, and its environment can be made again."""
    with Cache(settings.cache_dir) as cache:
        test = failed_test(folder, cache)
        if not (test and (log := test.log_in(folder))):
            return None
        # With no lock, a folder may have wheels for several targets.
        is_a_choice = settings.target_is_named and not WheelFolder(folder).lock_file
        if is_a_choice and test.target not in map(load_target, settings.target):
            return None
        if not test.environment.is_in(cache):
            emit(Noted("The failed test's files have left the cache. Run it again to get them."))
            return None
    emit(Noted(f"This is the failed test's environment. For the folder's own, remove {log}."))
    return test


def _open_test_shell(
    test: FailedTest, command: Sequence[str], settings: Settings, emit: Emit, greet: Greet
) -> int:
    system = system_packages(test.target, settings, None)
    environment = replace(
        test.environment,
        apt=(*test.environment.apt, *system, *recipe_from_flags(settings).apt),
        sees_system=test.environment.sees_system or bool(system),
    )
    shell = shell_command([*map(with_project, command)], TEST_FOLDER, test.target.name)
    with (
        open_context(settings, test.target) as ctx,
        laid_out(environment, ctx, emit) as (installation, mounts),
    ):
        installation = installation.on(_board(ctx), ctx.kernels, emit)
        greet(with_project(test.command))
        return installation.run(shell, None, mounts, network=settings.allow_network)
