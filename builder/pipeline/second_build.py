"""Builds a wheel again from its pins, with one thing made different, to see what it depends on."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import msgspec

from builder.errors import Cause, WarningKind
from builder.events import Event, Nested, Noted
from builder.pipeline.attempt import build_from_pins
from builder.pipeline.checks.model import unchecked
from builder.pipeline.context import BuildContext
from builder.pipeline.outcomes import Built, Failed
from builder.pipeline.tracker import Tracker
from builder.recipes.diagnosis import Diagnosis
from builder.recipes.repairs import ANOTHER_PI, RASPBERRY_PI
from builder.records.journal import Journal
from builder.records.model import BuildWarning, Reproducibility, Verdict
from builder.records.recipe import Recipe
from builder.util.text import listed
from builder.wheels.causes import Circumstances, Variation, likely_causes
from builder.wheels.compare import compare

# Another year, month, day, weekday, hour and minute.
_CLOCK_AHEAD = ((400 * 24 + 5) * 60 + 17) * 60
_A_FEW_MINUTES = 300
_EMULATION_SLOWDOWN = 8
_EMULATION = "emulation"
_NOT_BUILT_AGAIN = "The wheel was not built a second time."


@dataclass(frozen=True)
class SecondBuild:
    ctx: BuildContext
    tracker: Tracker
    emit: Journal

    def confirm(self, first: Built) -> Built:
        """Add what only another build can show. The findings are then those of that build."""
        first = replace(first, findings=())
        if first.plan.recipe.cpuinfo == RASPBERRY_PI:
            first = self._as_another_pi(first)
        return self._as_on_another_host(first) if self.ctx.settings.verify else first

    def _as_another_pi(self, first: Built) -> Built:
        self.emit(Noted("Building as on another Raspberry Pi, to compare."))
        second = self._build(first, self.ctx, Recipe(cpuinfo=ANOTHER_PI))
        if isinstance(second, Failed) and second.failure.cause.transient:
            return _with(first, unchecked(_NOT_BUILT_AGAIN, second.failure))
        if isinstance(second, Built) and second.wheel.sha256 == first.wheel.sha256:
            message = (
                "The build looks for a Raspberry Pi, and a Pi 3 and a Pi 4 get this same wheel."
            )
            return _with(first, BuildWarning(WarningKind.BOARD, message, hint="Nothing to do."))
        message = "The build makes another wheel, or none, for a Raspberry Pi 4 than for a Pi 3."
        hint = "Give your own board's lines from /proc/cpuinfo as `cpuinfo` in a recipe."
        return _with(first, BuildWarning(WarningKind.BOARD, message, Verdict.BROKEN, hint=hint))

    def _as_on_another_host(self, first: Built) -> Built:
        self.emit(Noted("Building a second time, to compare."))
        started, prepared = time.time(), first.run.prepared
        # Rust at host speed is an input.
        emulate = bool(prepared.host_speed_tools) and not prepared.host_speed_rust
        emulate = emulate and _is_quick(first)
        second, lacks_a_core = self._build_otherwise(first, emulate=emulate)
        if emulate and isinstance(second, Failed) and second.failure.cause is Cause.TIMEOUT:
            emulate = False
            second, lacks_a_core = self._build_otherwise(first, emulate=False)
        if isinstance(second, Failed) and second.failure.cause.transient:
            return _with(first, unchecked(_NOT_BUILT_AGAIN, second.failure))

        varied = {
            "clock": not first.plan.recipe.fixed_clock,
            "job count": bool(second.run and second.run.jobs != first.run.jobs) or lacks_a_core,
            "paths": True,
            _EMULATION: emulate,
        }
        sha256 = second.wheel.sha256 if isinstance(second, Built) else None
        result = Reproducibility(
            varied=tuple(filter(varied.get, varied)),
            reproduced=sha256 == first.wheel.sha256,
            sha256=sha256,
        )
        subject = f"A second build, which varied {', '.join(result.varied)},"
        if result.reproduced:
            self.emit(Noted(f"{subject} gave the same bytes."))
            return replace(first, reproducibility=result)
        if isinstance(second, Failed):
            message = f"{subject} failed. {second.failure.message}"
        else:
            members, causes = self._explain(first, second, started)
            if emulate:  # The bytes of a binary can look like a date or a count by chance.
                third, _ = self._build_otherwise(first, emulate=False)
                if isinstance(third, Built) and third.wheel.sha256 == first.wheel.sha256:
                    causes = (_EMULATION,)
            result = msgspec.structs.replace(result, members=members, causes=causes)
            message = f"{subject} differs in {listed(members)}. Likely cause: {', '.join(causes)}."
        first = replace(first, reproducibility=result, findings=list(_findings(first, result)))
        return _with(first, BuildWarning(WarningKind.UNREPRODUCIBLE, message, Verdict.BROKEN))

    def _build_otherwise(self, first: Built, *, emulate: bool) -> tuple[Built | Failed, bool]:
        """Build with another clock and job count. Also say whether that had a core less."""
        settings = self.ctx.settings.replace(jobs=first.run.jobs - 1 or 2)
        if emulate:
            seconds = min(_A_FEW_MINUTES, settings.timeout or _A_FEW_MINUTES)
            settings = settings.replace(emulate_all=True, timeout=seconds)
        with _one_core_less() as lacks_a_core:
            second = self._build(
                first, replace(self.ctx, settings=settings), Recipe(), _CLOCK_AHEAD
            )
        return second, lacks_a_core and first.plan.recipe.jobs != 1

    def _build(
        self, first: Built, ctx: BuildContext, change: Recipe, clock_ahead: int = 0
    ) -> Built | Failed:
        def emit(event: Event) -> None:
            self.emit(Nested(event))

        recipe = first.plan.recipe | change
        plan = replace(first.plan, recipe=recipe, pins=first.pins, clock_ahead=clock_ahead)
        return build_from_pins(ctx, plan, lambda p: ctx.cache.path_of(p.sha256), self.tracker, emit)

    def _explain(
        self, first: Built, second: Built, between: float
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Name the members that differ, and the likely causes. `between` is a time of day."""
        cores, path_of = len(os.sched_getaffinity(0)), self.ctx.cache.path_of
        times = self.emit.started.timestamp(), between
        old = Circumstances(path_of(first.wheel.sha256), *times, {first.run.jobs, cores})
        times = between + _CLOCK_AHEAD, time.time() + _CLOCK_AHEAD
        new = Circumstances(path_of(second.wheel.sha256), *times, {second.run.jobs, cores - 1 or 1})
        differences = compare(first.wheel.members, old.wheel, new.wheel, self.ctx.settings)
        members = tuple(difference.member for difference in differences)
        return members, tuple(map(str, likely_causes(members, old, new, self.ctx.settings)))


def _findings(first: Built, result: Reproducibility) -> Iterator[Diagnosis]:
    def finding(message: str, category: str, subject: str) -> Diagnosis:
        rule = WarningKind.UNREPRODUCIBLE
        return Diagnosis(Cause.BAD_WHEEL, message, rule=rule, category=category, subject=subject)

    if _EMULATION in result.causes:
        message = "A host-speed tool gives other bytes than the emulated one."
        yield finding(message, "host-speed", listed(result.members))
        return
    # A number in a binary shows no pattern, so a quick build gets both fixes on trial.
    fixable = (Variation.CLOCK, Variation.JOB_COUNT)
    is_explained = result.causes and all(cause in fixable for cause in result.causes)
    suspects = result.causes if is_explained or not _is_quick(first) else fixable
    if causes := [each for each in fixable if each in suspects and each in result.varied]:
        named = " or the ".join(causes)
        yield finding(f"The wheel may depend on the {named}.", "circumstances", ",".join(causes))


def _is_quick(built: Built) -> bool:
    """Say whether the build should take no more than a few minutes, even if all is emulated."""
    return built.seconds * _EMULATION_SLOWDOWN < _A_FEW_MINUTES


def _with(built: Built, warning: BuildWarning) -> Built:
    return replace(built, warnings=[*built.warnings, warning])


@contextmanager
def _one_core_less() -> Iterator[bool]:
    """Change what `nproc` says in sandboxes that this thread starts, if it has several cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[1:] or cores)
    try:
        yield len(cores) > 1
    finally:
        os.sched_setaffinity(0, cores)
