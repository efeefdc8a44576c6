"""One run of a package's build, from its sdist to a finished wheel."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from builder import events
from builder.cache.store import digest
from builder.environment import fallback
from builder.environment.backend import Backend, HookError
from builder.environment.build import BuildEnvironment
from builder.environment.deps import BuildDeps
from builder.environment.plan import BuildPlan, PreparedPlan, Retry
from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Phase
from builder.pipeline import cross_compiler, manylinux
from builder.pipeline.context import BuildContext
from builder.pipeline.outcomes import Built, Failed, Run, until_settled
from builder.pipeline.steps import STEPS, Finishing, take_wheel
from builder.pipeline.tracker import Tracker
from builder.recipes.diagnosis import Diagnosis, findings
from builder.records.model import BuildRequirement, Stage
from builder.sources.identity import check_identity
from builder.targets.prepared import Preparer

T = TypeVar("T")


def run_attempt(
    ctx: BuildContext,
    plan: BuildPlan,
    deps_for: Callable[[BuildEnvironment], BuildDeps],
    tracker: Tracker,
    emit: Emit,
) -> Built | Failed | Retry:
    """Run the PEP 517 hooks as pip does, and take the wheel through the steps."""
    sdist = plan.sdist

    def build(env: BuildEnvironment) -> Built | Retry:
        if retry := env.unpack_source():
            return retry
        with tracker.track(sdist, emit):
            backend, deps = env.start(), deps_for(env)
            if retry := install_requirements(env, backend, deps):
                return retry
            if dist_info := backend.prepare_metadata_for_build_wheel(sdist.name):
                metadata = backend.read_metadata(dist_info)
                env.name, env.version = check_identity(metadata, sdist, env.root.platform)
                emit(events.SourceIdentified(backend.folder, str(env.version), sdist.shown))
        started = time.monotonic()
        cross_compiler.count_emulated_compiling(env, ctx.cache)
        try:
            filename = backend.build_wheel(env.name, dist_info)
        except cross_compiler.CompilerIsDue:
            return cross_compiler.with_cross_compiler(env, ctx.preparer, emit)
        seconds = time.monotonic() - started
        env.stop()  # Nothing may change what the host now reads.
        with events.phase(emit, Phase.FINISH, env.name):
            name, version, wheel = take_wheel(env, filename, ctx.cache, ctx.settings)
            wanted = manylinux.tools_for(wheel, ctx, emit) if plan.recipe.manylinux else []
            if isinstance(tools := deps(wanted, [], "manylinux") if wanted else [], Retry):
                return tools
            env.installed += tools
            finishing = Finishing(ctx, env, tools, emit)
            for step in STEPS:
                wheel = step(wheel, finishing)
        return Built(env.plan, name, version, _run_of(env), wheel, seconds, finishing.repairs)

    return in_build_environment(ctx, plan, build, emit)


def build_from_pins(
    ctx: BuildContext,
    plan: BuildPlan,
    file_of: Callable[[BuildRequirement], Path],
    tracker: Tracker,
    emit: Emit,
) -> Built | Failed:
    """Build a plan that has pins. Nothing is resolved, and nothing is repaired."""
    pinned = plan.pins.requirements if plan.pins else ()

    def deps(requirements: object, installed: object, stage: Stage) -> list[PinnedWheel]:
        return [PinnedWheel(pin, file_of(pin)) for pin in pinned if pin.stage == stage]

    return until_settled(plan, lambda each: run_attempt(ctx, each, lambda _: deps, tracker, emit))


def install_requirements(env: BuildEnvironment, backend: Backend, deps: BuildDeps) -> Retry | None:
    return env.install(deps, backend.static_requires(), "build") or env.install(
        deps, backend.get_requires_for_build_wheel(env.name), "backend"
    )


def in_build_environment(
    ctx: BuildContext, plan: BuildPlan, work: Callable[[BuildEnvironment], T], emit: Emit
) -> T | Failed | Retry:
    """Prepare a plan and do `work` there. What goes wrong comes back in the result."""
    try:
        prepared = _prepare(ctx, plan, emit)
    except (BuildFailure, OSError) as error:
        return Failed.of(plan, None, error)
    roots, settings = ctx.preparer.roots, ctx.settings
    with BuildEnvironment(prepared, roots, ctx.fetcher, settings, emit, ctx.cancel) as env:
        try:
            return work(env)
        except HookError as error:
            env.stop()
            failed = _diagnose(error, env)
        except (BuildFailure, OSError) as error:
            failed = Failed.of(env.plan, _run_of(env), error)
        if env.fallback:
            ctx.cache.save("emulated", _key(ctx, plan), env.fallback.added_to(env.plan.emulated))
            return Retry(env.plan)
        return replace(failed, name=env.name, version=env.version)


def _prepare(ctx: BuildContext, plan: BuildPlan, emit: Emit) -> PreparedPlan:
    """Make the root that the recipe asks for, or that the pins name."""
    recipe, pins, sdist = plan.recipe, plan.pins, plan.sdist
    emulate_all = bool(ctx.settings.emulate_all or recipe.emulate_all)
    if pins and pins.host_speed_rust:  # How Rust ran is an input.
        emulate_all = False
    preparer = ctx.preparer
    if emulate_all != ctx.settings.emulate_all or pins:
        settings = ctx.settings.replace(emulate_all=emulate_all)
        preparer = Preparer(ctx.cache, ctx.fetcher, settings, ctx.target)
    with events.phase(emit, Phase.PREPARE_TARGET, sdist.name):
        if pins and pins.packages:
            system = preparer.pinned_root(pins.packages, pins.tool_packages, emit)
        else:
            system = preparer.build_root(recipe.apt, emit, rust=bool(recipe.rust))
    emulated = (system.twin and ctx.cache.load("emulated", _key(ctx, plan), dict[str, str])) or {}
    for program in [each for each in emulated if each not in plan.emulated]:
        emit(events.Noted(fallback.describe(program, emulated[program])))
    prepared = PreparedPlan(replace(plan, emulated=emulated), system)
    if pins and pins.host_speed_rust and not prepared.host_speed_rust:
        raise BuildFailure(
            Cause.HOST,
            "The record pins a Rust for another kind of host, or one that is not to be had.",
            hint="Verify on a host like the record's, from an export if Debian has dropped it.",
        )
    if not ctx.settings.compile_cache or pins:
        return prepared
    if not (
        system.root.tools and system.speed.tools and (system.root.tools / "bin/ccache").exists()
    ):
        emit(events.Noted("Building with no compile cache, which needs the host-speed tools."))
        return prepared
    # Any archive can claim a name, so only a folder keeps its cache when its content changes.
    key = digest(sdist.folder or sdist.source.sha256, ctx.target.name)
    return replace(prepared, compile_cache=ctx.cache.writable_tree("ccache", key))


def _key(ctx: BuildContext, plan: BuildPlan) -> str:
    return digest(plan.sdist.folder or plan.sdist.source.sha256, ctx.target.platform)


def _run_of(env: BuildEnvironment) -> Run:
    return Run(
        prepared=env.prepared,
        requirements=[each.pin for each in env.installed],
        variables=env.variables,
        crates=env.crates,
        output=env.output.lines,
        peak_memory=env.peak_memory,
        jobs=env.jobs,
    )


def _diagnose(error: HookError, env: BuildEnvironment) -> Failed:
    found = findings(env.output.lines)
    if error.status == -9:  # We raise before we kill, so this is the kernel's doing.
        message = "The build was killed, most likely for lack of memory."
        hint = "Free some memory."
        found.insert(0, Diagnosis(Cause.OUT_OF_MEMORY, message, hint, category="memory"))
    failure = next(each for each in found if not each.quiet).failure()
    run, probes = _run_of(env), env.failed_probes()
    return Failed(env.plan, env.name, env.version, run, failure, found, error.hook, probes)
