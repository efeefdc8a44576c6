"""A shell in the sandbox of a build, as the build would find it."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from builder.environment.backend import HookError
from builder.events import Emit
from builder.pipeline.attempt import open_build_environment
from builder.pipeline.context import BuildContext
from builder.pipeline.history import History, LastFailure
from builder.pipeline.package import make_plan, resolved_deps
from builder.pipeline.tracker import open_tracker
from builder.recipes.files import load_recipe
from builder.records.model import with_repairs
from builder.sandbox.terminal import attach
from builder.sources.fetch import fetch_source
from builder.sources.sdist import Spec

Greet = Callable[[str | None, LastFailure | None], None]
"""Called last, with the command that builds the wheel and how the last build failed, if any."""


def open_shell(
    ctx: BuildContext, spec: Spec, command: Sequence[str], emit: Emit, greet: Greet
) -> int:
    """Prepare a build up to its hooks, run `command` or else a shell, and return its status."""
    with open_tracker(ctx, emit) as tracker:
        sdist = fetch_source(spec, ctx.finder, ctx.cache, ctx.settings, emit)
        recipe = load_recipe(sdist, ctx.settings, ctx.target.name, top_level=True)
        history = History(ctx, sdist, recipe)
        failure, recipe = history.last_failure(), with_repairs(recipe, history.repairs())
        recipe = failure.recipe | recipe if failure else recipe
        while True:
            plan = make_plan(ctx, sdist, recipe, emit)
            deps = resolved_deps(ctx, plan, tracker, emit)
            with open_build_environment(ctx, plan, emit) as env:
                if not (needs := env.unpack_source()):
                    backend = env.start()
                    # It may be the very failure that is to be looked at.
                    with tracker.track(sdist, emit), suppress(HookError):
                        needs = env.install(
                            deps, backend.static_requires(), "build"
                        ) or env.install(
                            deps, backend.get_requires_for_build_wheel(sdist.name), "backend"
                        )
                if needs:
                    recipe = needs.added_to(recipe)
                    continue
                env.stop()
                greet(shlex.join(["python", "-c", backend.build_call()]), failure)
                variables = {**env.spec.environment, "PS1": f"{sdist.name}:\\w$ "}
                argv = shell_argv(backend.folder, command)
                return attach(ctx.preparer.engine, replace(env.spec, environment=variables), argv)


def shell_argv(folder: str, command: Sequence[str]) -> list[str]:
    """Return what runs `command` in `folder`. A lone word is a line for the shell, as in ssh."""
    words = ["bash", "-c", *command] if len(command) == 1 else command or ["bash", "--norc"]
    # Not exec: as process 1, a command would ignore Ctrl-C and every other signal.
    return [
        "sh",
        "-c",
        'cd "$0" && "$@"; exit' if command else 'cd "$0" && exec "$@"',
        folder,
        *words,
    ]
