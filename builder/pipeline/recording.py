"""Makes a build's record, with nothing in it that is secret or the host's own."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from packaging.version import Version

from builder.errors import BuildFailure
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import needed_packages, with_copied_libraries
from builder.pipeline.outcomes import Built, Failed, Run
from builder.pipeline.verdicts import conclude
from builder.records import secrets
from builder.records.digest import inputs_digest
from builder.records.journal import Journal
from builder.records.model import BuildWarning, Failure, Host, Record, Repair
from builder.records.recipe import Recipe
from builder.records.revision import REVISION
from builder.util.url_secrets import without_secrets
from builder.version import __version__


def make_record(
    ctx: BuildContext, journal: Journal, outcome: Built | Failed, repairs: Sequence[Repair]
) -> Record:
    """Describe the final attempt. `conclude` has yet to judge its warnings."""
    plan, update = outcome.plan, msgspec.structs.replace
    public, conceal = _public_text(ctx, plan.recipe), secrets.concealer(plan.sdist.source.sha256)
    recipe = _public_recipe(plan.recipe, conceal)
    record = update(
        _bare_record(ctx, journal, outcome.name, outcome.version, public),
        source=plan.sdist.source,
        recipe=recipe,
        repairs=tuple(
            update(
                each,
                problem=public(each.problem),
                remedy=public(each.remedy),
                recipe=_public_recipe(each.recipe, conceal),
            )
            for each in repairs
        ),
    )
    if run := outcome.run:
        record = update(
            record,
            host_speed_tools=run.prepared.host_speed_tools,
            peak_memory=run.peak_memory,
            build_requirements=tuple(run.requirements),
            environment={k: recipe.environment.get(k, v) for k, v in run.variables.items()},
            crates=tuple(run.crates),
            host_speed_rust=run.prepared.host_speed_rust,
            debian_packages=run.prepared.system.root.lock,
            host=_host(ctx, record.host, run),
        )
    if isinstance(outcome, Failed):
        record = update(record, failure=Failure.of(outcome.failure, public))
    else:
        root = outcome.run.prepared.system.root
        record = update(
            record,
            status="built",
            wheel=with_copied_libraries(outcome.wheel, root),
            warnings=(*record.warnings, *_public_warnings(outcome.warnings, public)),
            apt_dependencies=outcome.apt_dependencies,
            needed_packages=needed_packages(ctx, outcome.apt_dependencies, root.lock),
            reproducibility=outcome.reproducibility,
        )
    return update(record, inputs_digest=inputs_digest(record))


def failed_record(
    ctx: BuildContext, journal: Journal, name: str, version: Version | None, failure: BuildFailure
) -> Record:
    """Describe a package that failed before any attempt to build it, and say that it failed."""
    public = _public_text(ctx, Recipe())
    record = _bare_record(ctx, journal, name, version, public)
    return conclude(
        msgspec.structs.replace(record, failure=Failure.of(failure, public)), ctx, journal
    )


def _bare_record(
    ctx: BuildContext,
    journal: Journal,
    name: str,
    version: Version | None,
    public: Callable[[str], str],
) -> Record:
    uname, jobs = os.uname(), ctx.settings.job_count
    return Record(
        revision=REVISION,
        package=name,
        version=str(version) if version else None,
        target=ctx.target.name,
        status="failed",
        warnings=_public_warnings(journal.warnings, public),
        started=journal.started,
        timings=journal.timings,
        allow_network=ctx.settings.allow_network,
        platform=ctx.target.platform,
        host=Host(builder=__version__, machine=uname.machine, kernel=uname.release, jobs=jobs),
    )


def _host(ctx: BuildContext, host: Host, run: Run) -> Host:
    engine, system = ctx.preparer.engine, run.prepared.system
    return msgspec.structs.replace(
        host,
        engine=engine.name,
        emulator=engine.describe_emulator(),
        isolated=engine.isolated,
        pinned=bool(system.root.lock),
        tool_packages=system.tool_lock,
        emulated_programs=dict(run.prepared.plan.emulated),
    )


def _public_warnings(
    warnings: Sequence[BuildWarning], public: Callable[[str], str]
) -> tuple[BuildWarning, ...]:
    return tuple(msgspec.structs.replace(w, message=public(w.message)) for w in warnings)


def _public_recipe(recipe: Recipe, conceal: secrets.Change) -> Recipe:
    """Take secrets out of values and URLs, and paths from local files. Hashes still pin all."""

    def public(text: str) -> str:
        return without_secrets(re.sub(r"file://\S*/", "file:///", text))

    recipe = secrets.with_changed_values(recipe, conceal)
    return msgspec.structs.replace(
        recipe,
        downloads=tuple(msgspec.structs.replace(d, url=public(d.url)) for d in recipe.downloads),
        config_settings={without_secrets(k): v for k, v in recipe.config_settings.items()},
        build_requires=tuple(map(public, recipe.build_requires)),
        build_constraints=tuple(map(public, recipe.build_constraints)),
    )


def _public_text(ctx: BuildContext, recipe: Recipe) -> Callable[[str], str]:
    """Return what takes secrets and the host's paths out of a message."""
    folders = {ctx.cache.folder: "CACHE", Path.cwd(): ".", Path(os.path.expanduser("~")): "~"}
    hide = secrets.hider(recipe)

    def public(text: str) -> str:
        for folder, stand_in in folders.items():
            if len(folder.parts) > 1:
                text = re.sub(rf"(?<![\w/.]){re.escape(str(folder))}(?![\w.-])", stand_in, text)
        return hide(text)

    return public
