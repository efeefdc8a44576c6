"""A shell in the sandbox of a build, as the build would find it."""

import shlex
from collections.abc import Callable, Sequence

from builder.environment.backend import HookError
from builder.environment.build import BuildEnvironment
from builder.environment.plan import BuildPlan, Retry
from builder.environment.runtime import run_on_terminal, shell_command
from builder.events import Emit
from builder.pipeline.attempt import in_build_environment, install_requirements
from builder.pipeline.context import BuildContext
from builder.pipeline.history import History, LastFailure
from builder.pipeline.outcomes import Failed, until_settled
from builder.pipeline.package import PackageBuilder
from builder.pipeline.tracker import open_tracker
from builder.recipes.files import load_recipe
from builder.records.model import with_repairs
from builder.sources.fetch import fetch_source
from builder.sources.sdist import Spec

Greet = Callable[[str, LastFailure | None], None]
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
        packages = PackageBuilder(ctx, tracker)

        def enter(env: BuildEnvironment) -> int | Retry:
            if retry := env.unpack_source():
                return retry
            backend, deps = env.start(), packages.resolved_deps(env, emit)
            try:
                with tracker.track(sdist, emit):
                    if retry := install_requirements(env, backend, deps):
                        return retry
            except HookError:  # It may be the very failure that is to be looked at.
                if env.fallback:
                    raise
            env.stop()
            greet(shlex.join(["python", "-c", backend.build_call()]), failure)
            shell = shell_command(command, backend.folder, sdist.name)
            return run_on_terminal(ctx.preparer.roots, env.spec, shell)

        first = BuildPlan(sdist, recipe, ctx.settings.allow_network)
        ending = until_settled(first, lambda plan: in_build_environment(ctx, plan, enter, emit))
    if isinstance(ending, Failed):
        raise ending.failure
    return ending
