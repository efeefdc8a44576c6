"""Makes a build's record, and emits its last events."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from packaging.version import Version

from builder import events
from builder.errors import BuildFailure, Cause
from builder.pipeline.attempt import Attempt
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import needed_packages, with_copied_libraries
from builder.records.digest import inputs_digest
from builder.records.journal import Journal
from builder.records.model import BuildWarning, Failure, Host, Record, Repair
from builder.records.recipe import Recipe
from builder.sources.sdist import Sdist
from builder.util.text import without_credentials
from builder.version import __version__


def make_record(
    ctx: BuildContext,
    journal: Journal,
    sdist: Sdist | None,
    attempt: Attempt,
    repairs: Sequence[Repair] = (),
) -> Record:
    """Describe the final attempt. Under --strict, a wheel with warnings becomes a failure."""
    name, wheel, failure = attempt.name, attempt.wheel, attempt.failure
    for warning in attempt.warnings:
        journal(events.Warned(warning.kind, warning.message))
    if ctx.settings.strict and attempt.warnings:
        wheel, failure = None, _strict_failure(attempt.warnings)
    if wheel:
        folder = str(ctx.cache.path_of(wheel.sha256).parent)
        journal(events.WheelCreated(name, wheel.filename, wheel.size, wheel.sha256, folder))
    journal(events.Failed(name, failure) if failure else events.Succeeded(name))

    def public(text: str) -> str:
        return _without_host_paths(without_credentials(text), ctx.cache.folder)

    plan = attempt.plan
    root = plan.system.root if plan else None
    record = Record(
        package=name,
        version=str(attempt.version) if attempt.version else None,
        target=ctx.target.name,
        status="failed" if failure else "built",
        failure=_public_failure(failure, public) if failure else None,
        warnings=tuple(BuildWarning(each.kind, public(each.message)) for each in journal.warnings),
        repairs=tuple(_public_repair(each, public) for each in repairs),
        apt_dependencies=attempt.apt_dependencies,
        needed_packages=needed_packages(ctx, attempt.apt_dependencies, root.lock) if root else (),
        reproducibility=attempt.reproducibility,
        host_speed_tools=plan.host_speed_tools if plan else (),
        started=journal.started,
        timings=journal.timings,
        peak_memory=attempt.peak_memory,
        wheel=with_copied_libraries(wheel, root) if wheel and root else wheel,
        source=sdist.source if sdist else None,
        build_requirements=tuple(attempt.build_requires),
        recipe=_public_recipe(attempt.recipe),
        allow_network=ctx.settings.allow_network,
        environment=_public_values(attempt.variables),
        platform=ctx.target.platform,
        crates=tuple(attempt.crates),
        host_speed_rust=bool(plan and plan.host_speed_rust),
        debian_packages=plan.system.root.lock if plan else (),
        host=_host(ctx, attempt),
    )
    return msgspec.structs.replace(record, inputs_digest=inputs_digest(record))


def failed_record(
    ctx: BuildContext, journal: Journal, name: str, version: Version | None, failure: BuildFailure
) -> Record:
    """Describe a package that failed before any attempt to build it."""
    return make_record(ctx, journal, None, Attempt(Recipe(), name, version, failure=failure))


def _host(ctx: BuildContext, attempt: Attempt) -> Host:
    uname, jobs = os.uname(), ctx.settings.job_count
    host = Host(builder=__version__, machine=uname.machine, kernel=uname.release, jobs=jobs)
    if not attempt.plan:
        return host
    engine, system = ctx.preparer.engine, attempt.plan.system
    return msgspec.structs.replace(
        host,
        engine=engine.name,
        emulator=engine.describe_emulator(),
        isolated=engine.isolated,
        pinned=bool(system.root.lock),
        tool_packages=system.tool_lock,
        emulated_programs=dict(attempt.plan.emulated or {}),
    )


def _strict_failure(warnings: Sequence[BuildWarning]) -> BuildFailure:
    return BuildFailure(
        Cause.BAD_WHEEL,
        "The wheel has warnings, and --strict is on.",
        hint="Mend them with a recipe, or build without --strict.",
        lines=[f"{warning.kind}: {warning.message}" for warning in warnings],
    )


def _public_failure(failure: BuildFailure, public: Callable[[str], str]) -> Failure:
    return Failure(
        cause=failure.cause,
        message=public(failure.message),
        hint=public(failure.hint),
        lines=tuple(map(public, failure.lines)),
        permanent=failure.permanent,
    )


def _public_repair(repair: Repair, public: Callable[[str], str]) -> Repair:
    return msgspec.structs.replace(
        repair,
        problem=public(repair.problem),
        remedy=public(repair.remedy),
        recipe=_public_recipe(repair.recipe),
    )


def _public_values(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: without_credentials(value) for name, value in variables.items()}


def _public_recipe(recipe: Recipe) -> Recipe:
    """Take credentials out of URLs, and paths from local files. Hashes still pin both."""

    def public(text: str) -> str:
        return without_credentials(re.sub(r"file://\S*/", "file:///", text))

    return msgspec.structs.replace(
        recipe,
        downloads=tuple(msgspec.structs.replace(d, url=public(d.url)) for d in recipe.downloads),
        environment=_public_values(recipe.environment),
        config_settings={
            without_credentials(key): (
                without_credentials(value)
                if isinstance(value, str)
                else tuple(map(without_credentials, value))
            )
            for key, value in recipe.config_settings.items()
        },
        build_requires=tuple(map(public, recipe.build_requires)),
        build_constraints=tuple(map(public, recipe.build_constraints)),
    )


def _without_host_paths(text: str, cache: Path) -> str:
    for folder, stand_in in ((cache, "CACHE"), (Path.cwd(), "."), (Path.home(), "~")):
        if len(folder.parts) > 1:
            text = re.sub(rf"(?<![\w/.]){re.escape(str(folder))}(?![\w.-])", stand_in, text)
    return text
