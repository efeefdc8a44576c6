"""Decides whether a wheel is kept, from what the checks found and what the user accepts."""

from collections.abc import Collection, Iterable

import msgspec

from builder import events
from builder.errors import BuildFailure, Cause, WarningKind
from builder.events import Emit
from builder.pipeline.context import BuildContext
from builder.recipes.files import accepted_kinds
from builder.records.model import BuildWarning, Failure, Record, Verdict
from builder.settings import Settings

# These are about the request, and cast no doubt on a wheel.
_OF_THE_WHEEL = {*WarningKind} - {WarningKind.EXTRA, WarningKind.STATUS}


def judge(
    warnings: Iterable[BuildWarning], settings: Settings, accept: Collection[str]
) -> tuple[tuple[BuildWarning, ...], BuildFailure | None]:
    """Mark the warnings that are accepted, and return the failure that the others call for."""
    marked = tuple(msgspec.structs.replace(w, accepted=w.kind in accept) for w in warnings)
    left = [each for each in marked if not each.accepted]
    # A wheel that only comes out otherwise each time still works.
    broken = [
        each
        for each in left
        if each.verdict is Verdict.BROKEN and each.kind != WarningKind.UNREPRODUCIBLE
    ]
    if fatal := broken or [each for each in left if each.verdict is Verdict.UNCHECKED]:
        first, *others = fatal
        message, *lines = first.message.splitlines()
        return marked, BuildFailure(
            first.cause or Cause.BAD_WHEEL,
            message,
            hint=f"{first.hint} To keep the wheel all the same, pass {_flags(fatal)}.".strip(),
            lines=[*lines, *(f"{each.kind}: {each.message}" for each in others)],
        )
    if settings.strict and (doubtful := [each for each in left if each.kind in _OF_THE_WHEEL]):
        return marked, BuildFailure(
            Cause.BAD_WHEEL,
            "The wheel has warnings, and --strict is on.",
            hint=f"Mend them with a recipe, or pass {_flags(doubtful)}.",
            lines=[f"{each.kind}: {each.message}" for each in doubtful],
        )
    return marked, None


def conclude(
    record: Record, ctx: BuildContext, emit: Emit, *, reused: bool = False, top_level: bool = True
) -> Record:
    """Judge a new or a cached record, and emit the build's last events."""
    settings, name = ctx.settings, record.package
    # Another distribution may bring what this one lacks. Whoever installs them together will see.
    is_alone = top_level and not settings.deps
    may_be_from_apt = is_alone and settings.system_package and any(w.lacks for w in record.warnings)
    from_apt = _system_modules(ctx, emit) if may_be_from_apt else ()
    warnings = [
        each
        for each in record.warnings
        if not each.lacks or (is_alone and each.lacks not in from_apt)
        if (settings.verify or each.kind != WarningKind.UNREPRODUCIBLE)
    ]
    accept = accepted_kinds(settings, name, record.version, record.target) if warnings else ()
    marked, failure = judge(warnings, settings, accept)
    record = msgspec.structs.replace(record, warnings=marked)
    if failure and record.wheel:
        record = msgspec.structs.replace(
            record, status="failed", wheel=None, failure=Failure.of(failure)
        )
    wheel = record.wheel
    if wheel and reused:
        pins = tuple((pin.name, pin.version) for pin in record.build_requirements)
        built_at = record.started.isoformat()
        emit(events.WheelReused(name, wheel.filename, wheel.size, wheel.sha256, built_at, pins))
    for each in marked:
        # The others were said as they came up. A failure says its own.
        is_new = each.kind != "index" if reused else each.kind in _OF_THE_WHEEL
        if is_new and not (failure and each.is_fatal):
            emit(events.Warned(each.kind, f"{each.message} {each.hint}".strip()))
    if wheel and not reused:
        folder = str(ctx.cache.path_of(wheel.sha256).parent)
        emit(events.WheelCreated(name, wheel.filename, wheel.size, wheel.sha256, folder))
    emit(events.Failed(name, record.failure.error()) if record.failure else events.Succeeded(name))
    return record


def _system_modules(ctx: BuildContext, emit: Emit) -> Collection[str]:
    from builder.pipeline.debian_packages import system_modules  # Slow, and seldom needed.

    return system_modules(ctx, emit).modules


def _flags(warnings: Iterable[BuildWarning]) -> str:
    return " ".join(dict.fromkeys(f"--accept {each.kind}" for each in warnings))
