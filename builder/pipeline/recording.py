"""The end of a job: its last events, and its record."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from packaging.version import Version

from builder import events
from builder.errors import BuildFailure, Cause
from builder.events import Emit
from builder.pipeline.attempt import Attempt
from builder.pipeline.release import Release
from builder.pipeline.results import Outcome
from builder.pipeline.rust.toolchain import RUST_TOOLS
from builder.pipeline.trials import Trial
from builder.pipeline.workshop import Workshop
from builder.records.digest import inputs_digest
from builder.records.journal import Journal
from builder.records.model import BuildWarning, Failure, Host, Record, Repair, Wheel
from builder.records.recipe import Recipe
from builder.util.text import without_credentials
from builder.version import __version__


def conclude(
    shop: Workshop,
    journal: Journal,
    identity: tuple[str, Version | None],
    release: Release | None,
    trial: Trial,
    repairs: Sequence[Repair],
    emit: Emit,
) -> Outcome:
    name, version = identity
    failure = None if trial.built else trial.failure
    wheel = path = None
    if trial.built and trial.verdict:
        for warning in trial.verdict.warnings:
            emit(events.Warned(warning.kind, warning.message))
        if shop.settings.strict and trial.verdict.warnings:
            failure = _strict_failure(trial.verdict.warnings)
        else:
            wheel = _named(
                trial.built.wheel, shop.target.platform.machine, trial.verdict.fits_armv6
            )
            path = trial.built.path
            emit(
                events.WheelCreated(
                    name, wheel.filename, wheel.size, wheel.sha256, str(path.parent)
                )
            )
    emit(events.Failed(name, failure) if failure else events.Succeeded(name))

    def public(text: str) -> str:
        return _without_host_paths(without_credentials(text), shop.cache.folder)

    record = Record(
        package=name,
        version=str(version) if version else None,
        target=shop.target.name,
        status="failed" if failure else "built",
        failure=_public_failure(failure, public) if failure else None,
        warnings=tuple(BuildWarning(each.kind, public(each.message)) for each in journal.warnings),
        repairs=tuple(repairs),
        apt_dependencies=trial.verdict.apt_dependencies if trial.verdict else (),
        started=journal.started,
        timings=journal.timings,
        wheel=wheel,
        source=release.source if release else None,
        recipe=_public_recipe(trial.recipe),
        allow_network=shop.settings.allow_network,
        platform=shop.target.platform,
        host=Host(
            builder=__version__,
            machine=os.uname().machine,
            kernel=os.uname().release,
            jobs=shop.settings.job_count,
        ),
    )
    if trial.attempt:
        record = _with_attempt(record, trial.attempt, shop)
    return Outcome(msgspec.structs.replace(record, inputs_digest=inputs_digest(record)), path)


def _with_attempt(record: Record, attempt: Attempt, shop: Workshop) -> Record:
    prepared, engine = attempt.setup.prepared, shop.preparer.engine
    return msgspec.structs.replace(
        record,
        host_speed_tools=prepared.speed.tools
        + (RUST_TOOLS if attempt.setup.host_speed_rust else ()),
        host_speed_rust=attempt.setup.host_speed_rust,
        crates=tuple(attempt.crates),
        peak_memory=attempt.peak_memory,
        build_requirements=tuple(wheel.pin for wheel in attempt.supplied),
        environment=dict(attempt.environment),
        debian_packages=prepared.root.lock,
        host=msgspec.structs.replace(
            record.host,
            engine=engine.name,
            emulator=engine.describe_emulator(),
            isolated=engine.isolated,
            pinned=bool(prepared.root.lock),
            tool_packages=prepared.tool_lock,
        ),
    )


def _named(wheel: Wheel, machine: str, fits_armv6: bool) -> Wheel:
    """ARMv6 code runs on ARMv7 too, so it gets both names. Newer code gets only the newer."""
    if machine != "armv6l" or not wheel.filename.endswith("_armv6l.whl"):
        return wheel
    newer = wheel.filename.replace("_armv6l.whl", "_armv7l.whl")
    if fits_armv6:
        return msgspec.structs.replace(wheel, aliases=(newer,))
    return msgspec.structs.replace(wheel, filename=newer)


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
    )


def _public_recipe(recipe: Recipe) -> Recipe:
    """URLs lose their credentials, and local files their paths. Hashes still pin both."""

    def public(text: str) -> str:
        return without_credentials(re.sub(r"file://\S*/", "file:///", text))

    return msgspec.structs.replace(
        recipe,
        downloads=tuple(msgspec.structs.replace(d, url=public(d.url)) for d in recipe.downloads),
        build_requires=tuple(map(public, recipe.build_requires)),
        build_constraints=tuple(map(public, recipe.build_constraints)),
    )


def _without_host_paths(text: str, cache: Path) -> str:
    for folder, stand_in in ((cache, "CACHE"), (Path.cwd(), "."), (Path.home(), "~")):
        if len(folder.parts) > 1:
            text = re.sub(rf"(?<![\w/.]){re.escape(str(folder))}(?![\w.-])", stand_in, text)
    return text
