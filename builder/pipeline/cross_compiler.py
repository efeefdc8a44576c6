"""Gets the cross compiler that a target lacks, once emulating its work would cost more."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from builder.cache.store import Cache
from builder.environment.backend import SOURCE, project_folder
from builder.environment.build import BuildEnvironment
from builder.environment.plan import Retry
from builder.errors import BuilderError, BuildFailure
from builder.events import Emit, Noted, Warned
from builder.targets.host_speed import cross_compiler
from builder.targets.prepared import Preparer
from builder.util.trees import resolve_inside

# setuptools prints each command before it runs it.
_EMULATED_COMMAND = re.compile(r" -fstack-protector.{0,9999}? -c (\S+\.(c|cc|cpp|cxx)) ")
_SECONDS_PER_FILE, _SECONDS_PER_MB = 2, 100


class CompilerIsDue(BuilderError):
    """Ends a hook, so that its attempt can return `with_cross_compiler`."""


def count_emulated_compiling(env: BuildEnvironment, cache: Cache) -> None:
    """Have the hooks raise CompilerIsDue when they, with earlier builds, reach its cost."""
    if env.plan.pins or not (env.plan.may_build_compiler and env.prepared.tools.lacks_a_fix):
        return
    project = project_folder(env.folder / "build/src", env.plan.recipe)

    def count(lines: tuple[str, ...]) -> None:
        for command in filter(None, map(_EMULATED_COMMAND.search, lines)):
            seconds = _SECONDS_PER_FILE + _SECONDS_PER_MB * _megabytes(project, command[1])
            if cross_compiler.is_due(cache, env.root.lock, seconds):
                raise CompilerIsDue("A cross compiler would now save time.")

    env.output.watcher = count


def with_cross_compiler(env: BuildEnvironment, preparer: Preparer, emit: Emit) -> Retry:
    """Stop a build, make that compiler, and ask to start again."""
    env.stop()
    minutes = cross_compiler.CPU_SECONDS // 60
    emit(Noted(f"Building a cross compiler, once. Its {minutes} CPU minutes will now save time."))
    try:
        preparer.build_cross_compiler(env.root, emit)
    except BuildFailure as failure:
        emit(Warned("host-speed", f"{failure.message} Compiling stays emulated."))
    return Retry(replace(env.plan, may_build_compiler=False))


def _megabytes(project: Path, name: str) -> float:
    with suppress(OSError, ValueError):
        return os.lstat(resolve_inside(project, name.removeprefix(f"{SOURCE}/"))).st_size / 10**6
    return 0
