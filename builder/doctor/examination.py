"""Which checks are made, in what order, and which misses keep builds from working."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from builder.cache.store import Cache
from builder.doctor import guest, machine, sources
from builder.doctor.findings import Finding, Status, attempt
from builder.errors import BuildFailure
from builder.events import ignore
from builder.index.fetcher import Fetcher
from builder.pipeline.context import open_context
from builder.sandbox.engines import AUTOMATIC, open_engine
from builder.sandbox.protocol import Engine
from builder.sandbox.trial_program import has_trial_program
from builder.settings import Settings
from builder.targets import host_programs
from builder.targets.debian import tools
from builder.targets.debian.locks import stored_lock
from builder.targets.definition import Target, load_target

_LEAST_SPACE = 10**9
_AMPLE_SPACE = 5 * 10**9


def examine(settings: Settings) -> Iterator[Finding]:
    """Changes nothing outside the cache, and locks no target."""
    targets = [load_target(name) for name in settings.target]
    settings = settings.replace(retries=min(settings.retries, 1))
    yield attempt("kernel", machine.kernel)
    if settings.engine != "none":
        # Docker needs none. If no engine works, that is reported as the failure.
        yield attempt("user namespaces", machine.user_namespaces, miss="warning")
    with ExitStack() as stack:
        try:
            cache = stack.enter_context(Cache(settings.cache_dir))
        except BuildFailure as failure:
            yield Finding("cache", "failed", failure.message, failure.hint)
            return
        yield attempt("cache", partial(machine.file_system, cache))
        yield _space(cache)
        if settings.engine != "none":
            yield from _programs(settings, targets, cache)
        if settings.offline:
            yield Finding("index", "skipped", "--offline is on")
        else:
            yield from sources.indexes(settings, cache)
        for target in targets:
            yield from _target(settings, target, cache)


def _programs(settings: Settings, targets: Sequence[Target], cache: Cache) -> Iterator[Finding]:
    try:
        with Fetcher(settings, cache) as fetcher:
            host_programs.provide(cache, fetcher, settings, [each.platform for each in targets])
    except BuildFailure as failure:
        yield Finding("host programs", "failed", failure.message, failure.hint)
    for name in tools.PACKAGES:
        yield attempt(name, partial(machine.program, name))


def _space(cache: Cache) -> Finding:
    least = attempt("disk", partial(machine.free_space, cache.folder, _LEAST_SPACE))
    ample = attempt("disk", partial(machine.free_space, cache.folder, _AMPLE_SPACE), miss="warning")
    return ample if least.status == "ok" else least


def _target(settings: Settings, target: Target, cache: Cache) -> Iterator[Finding]:
    def label(check: str) -> str:
        return f"{check} ({target.name})" if len(settings.target) > 1 else check

    platform = target.platform
    if settings.engine != "none":
        yield attempt(label("binfmt"), partial(machine.binfmt, platform), miss="warning")
    engine, findings = _engines(settings, target)
    yield from (replace(finding, check=label(finding.check)) for finding in findings)
    if settings.engine == "none":
        return
    prepared = stored_lock(cache, target) is not None
    unprepared = f"needs a prepared target: `builder targets prepare {target.name}`"
    if engine and has_trial_program(platform):
        yield attempt(label("target code"), partial(guest.run_target_code, engine, platform, cache))
    if engine and engine.emulated and platform.hardware.bits == 32:
        if prepared:
            trial = partial(_list_folders, settings.replace(engine=engine.name), target)
            yield attempt(label("folders"), trial, miss="warning")
        else:
            yield Finding(label("folders"), "skipped", unprepared)
    if not settings.offline:
        trial = partial(sources.debian_mirror, settings, target, cache)
        yield attempt(label("Debian mirror"), trial, miss="warning" if prepared else "failed")
    elif prepared:
        yield Finding(label("Debian mirror"), "skipped", "--offline is on")
    else:
        hint = f"Run `builder targets prepare {target.name}` without --offline."
        yield Finding(label("Debian mirror"), "failed", "The target is not in the cache.", hint)


def _engines(settings: Settings, target: Target) -> tuple[Engine | None, list[Finding]]:
    """The engine that a build would get, and how each one fares."""
    working: list[Engine] = []

    def trial(name: str) -> str:
        working.append(open_engine(name, target.platform, settings.cache_dir))
        return "works" if len(working) > 1 else "works, and builds will use it"

    names = [settings.engine] if settings.engine else AUTOMATIC
    findings = [attempt(f"engine {name}", partial(trial, name)) for name in names]
    for number, finding in enumerate(findings):
        if finding.status == "failed" and (working or number):
            # One engine is enough, and without any, the first is the easiest to mend.
            status: Status = "skipped" if number else "warning"
            findings[number] = replace(finding, status=status)
    return next(iter(working), None), findings


def _list_folders(settings: Settings, target: Target) -> str:
    with open_context(settings, target) as ctx:
        return guest.list_folders(ctx.preparer.roots, ctx.preparer.runtime_root([], ignore))
