"""One run of a package's build, from its sdist to a canonical wheel."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from builder import events
from builder.cache.store import digest
from builder.environment import fallback
from builder.environment.backend import HookError
from builder.environment.build import BuildEnvironment
from builder.environment.deps import BuildDeps
from builder.environment.fallback import Emulated, NeedsEmulation
from builder.environment.plan import BuildPlan, Needs
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Phase
from builder.pipeline import manylinux
from builder.pipeline.context import BuildContext
from builder.pipeline.identity import check_identity
from builder.pipeline.postprocess import canonicalize_wheel
from builder.pipeline.tracker import Tracker
from builder.recipes.diagnosis import Diagnosis, findings
from builder.records.model import BuildRequirement, BuildWarning, Crate, Reproducibility, Wheel
from builder.records.recipe import Recipe


class RequirementFailure(BuildFailure):
    """Another package's failure. Its own repairs have been tried."""


@dataclass(frozen=True)
class Attempt:
    """How one attempt went. It has a `wheel`, `needs`, a `failure`, or a `failed_hook`."""

    recipe: Recipe
    name: str
    version: Version | None
    plan: BuildPlan | None = None
    """Absent if no root could be prepared."""

    build_requires: Sequence[BuildRequirement] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    crates: Sequence[Crate] = ()
    output: Sequence[str] = ()
    """The start and the end of what the latest hook printed."""
    peak_memory: int = 0
    jobs: int = 1
    seconds: float = 0
    """How long the build_wheel hook took."""

    wheel: Wheel | None = None
    warnings: Sequence[BuildWarning] = ()
    apt_dependencies: tuple[str, ...] = ()
    reproducibility: Reproducibility | None = None
    needs: Needs | None = None
    failure: BuildFailure | None = None
    failed_hook: str = ""
    findings: Sequence[Diagnosis] = ()
    """What a repair might mend."""
    failed_probes: Sequence[str] = ()
    forced_name: str = ""
    """The name that the backend gave the wheel, if its platform tag had to be replaced."""

    def failed(self, error: BuildFailure | OSError) -> "Attempt":
        """Return this attempt, ended by a failure that the host saw for itself."""
        failure = BuildFailure.from_os_error(error) if isinstance(error, OSError) else error
        found = []
        if failure.cause is Cause.OUT_OF_MEMORY and not isinstance(failure, RequirementFailure):
            found = [Diagnosis(failure.cause, failure.message, failure.hint, category="memory")]
        return replace(self, wheel=None, failure=failure, findings=found)


def run_attempt(
    ctx: BuildContext, plan: BuildPlan, deps: BuildDeps, tracker: Tracker, emit: Emit
) -> Attempt:
    """Build on the twin, and start afresh whenever one more program turns out to need QEMU."""
    sdist = plan.sdist
    key = digest(sdist.folder or sdist.source.sha256, plan.system.root.platform)
    emulated: Emulated = (
        plan.system.twin and ctx.cache.load("emulated", key, dict[str, str])
    ) or {}
    said: Emulated = {}
    while True:
        for program in [each for each in emulated if each not in said]:
            emit(events.Noted(fallback.describe(program, emulated[program])))
        try:
            return _run_hooks(ctx, replace(plan, emulated=emulated), deps, tracker, emit)
        except NeedsEmulation as need:
            said, emulated = emulated, need.added_to(emulated)
            ctx.cache.save("emulated", key, emulated)


def _run_hooks(
    ctx: BuildContext, plan: BuildPlan, deps: BuildDeps, tracker: Tracker, emit: Emit
) -> Attempt:
    """Run the PEP 517 hooks as pip does. A failure comes back in the result."""
    sdist, name, version = plan.sdist, plan.sdist.name, plan.sdist.version
    attempt = Attempt(plan.recipe, name, version, plan)
    with open_build_environment(ctx, plan, emit) as env:
        try:
            if needs := env.unpack_source():
                return replace(attempt, needs=needs)
            with tracker.track(sdist, emit):
                backend = env.start()
                if needs := env.install(deps, backend.static_requires(), "build"):
                    return replace(attempt, needs=needs)
                if needs := env.install(
                    deps, backend.get_requires_for_build_wheel(name), "backend"
                ):
                    return replace(attempt, needs=needs)
                if dist_info := backend.prepare_metadata_for_build_wheel(name):
                    name, version = check_identity(backend.read_metadata(dist_info), plan)
                    emit(events.SourceIdentified(backend.folder, str(version), sdist.shown))
            started = time.monotonic()
            filename = backend.build_wheel(name, dist_info)
            attempt = replace(attempt, seconds=time.monotonic() - started)
            env.stop()  # Nothing may change what the host now reads.
            with events.phase(emit, Phase.FINISH, name):
                name, version, wheel = canonicalize_wheel(env, filename, ctx.cache, ctx.settings)
                forced_name = filename if wheel.filename != filename else ""
                if plan.recipe.manylinux and (wanted := manylinux.tools_for(wheel, ctx, emit)):
                    if isinstance(tools := deps(wanted, [], "manylinux"), Needs):
                        return replace(attempt, needs=tools)
                    env.installed += tools
                    wheel = manylinux.carry_libraries(wheel, tools, env, ctx, emit)
            attempt = replace(attempt, wheel=wheel, forced_name=forced_name)
        except HookError as error:
            env.stop()
            attempt = replace(attempt, failed_hook=error.hook, findings=_diagnose(error, env))
            attempt = replace(attempt, failed_probes=env.failed_probes())
        except (BuildFailure, OSError) as error:
            attempt = attempt.failed(error)
        return replace(
            attempt,
            name=name,
            version=version,
            build_requires=[each.pin for each in env.installed],
            variables=env.variables,
            crates=env.crates,
            output=env.output.lines,
            peak_memory=env.peak_memory,
            jobs=env.jobs,
        )


def open_build_environment(ctx: BuildContext, plan: BuildPlan, emit: Emit) -> BuildEnvironment:
    return BuildEnvironment(plan, ctx.preparer.roots, ctx.fetcher, ctx.settings, emit, ctx.cancel)


def _diagnose(error: HookError, env: BuildEnvironment) -> list[Diagnosis]:
    found = findings(env.output.lines)
    if error.status == -9:  # We raise before we kill, so this is the kernel's doing.
        message = "The build was killed, most likely for lack of memory."
        hint = "Free some memory."
        found.insert(0, Diagnosis(Cause.OUT_OF_MEMORY, message, hint, category="memory"))
    return found
