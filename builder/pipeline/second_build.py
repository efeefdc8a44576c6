"""`run --verify`: builds a wheel again, with what may differ between hosts made different."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import msgspec

from builder.environment.venv import PinnedWheel
from builder.errors import Cause
from builder.events import Event, Nested, Noted, Repairing, RepairTakenBack
from builder.pipeline.attempt import Attempt, run_attempt
from builder.pipeline.context import BuildContext
from builder.pipeline.postprocess import retag
from builder.pipeline.tracker import Tracker
from builder.records.journal import Journal
from builder.records.model import BuildWarning, Repair, Reproducibility
from builder.records.recipe import Recipe
from builder.targets.prepared import Preparer
from builder.util.text import listed
from builder.wheels.causes import Circumstances, Variation, likely_causes
from builder.wheels.compare import compare

# Another year, month, day, weekday, hour and minute.
_CLOCK_AHEAD = ((400 * 24 + 5) * 60 + 17) * 60
_A_FEW_MINUTES = 300
_EMULATION_SLOWDOWN = 8
_EMULATION = "emulation"
_FIXES = {
    Variation.CLOCK: (Recipe(fixed_clock=True), "the clock stopped at SOURCE_DATE_EPOCH"),
    Variation.JOB_COUNT: (Recipe(jobs=1), "one job"),
}
_WITHOUT_THE_ASSEMBLER = Repair(
    kind="reproducibility",
    problem="A host-speed tool gives other bytes than the emulated one.",
    remedy="the emulated assembler",
    recipe=Recipe(emulated_assembler=True),
)


@dataclass(frozen=True)
class SecondBuild:
    """Proves that a build is reproducible, or repairs it so that it is."""

    ctx: BuildContext
    tracker: Tracker
    emit: Journal

    def check(
        self, first: Attempt, build: Callable[[Recipe], Attempt]
    ) -> tuple[Attempt, list[Repair]]:
        """Return the attempt to keep, with its verdict, and the repairs that were tried.

        `build` makes a first build with another recipe.
        """
        first, repairs = self._compare(first), []
        if (repair := self._propose(first)) and not self.ctx.settings.no_repair:
            self.emit(Repairing(repair.problem, repair.remedy))
            mended = build(first.recipe | repair.recipe)
            mended = self._compare(mended) if mended.wheel else mended
            is_sound = {*mended.warnings} <= {*first.warnings}
            if is_sound and mended.reproducibility and mended.reproducibility.reproduced:
                return mended, [repair]
            self.emit(RepairTakenBack(repair.remedy))
            repairs.append(msgspec.structs.replace(repair, kept=False))
        return first, repairs

    def _compare(self, first: Attempt) -> Attempt:
        assert first.plan and first.wheel
        self.emit(Noted("Building a second time, to compare."))
        started = time.time()
        # Rust at host speed is an input.
        can_emulate = first.plan.host_speed_tools and not first.plan.host_speed_rust
        emulate = bool(can_emulate) and _is_quick(first)
        second, lacks_a_core = self._build_again(first, emulate=emulate)
        if emulate and second.failure and second.failure.cause is Cause.TIMEOUT:
            emulate = False
            second, lacks_a_core = self._build_again(first, emulate=False)
        if (failure := second.failure) and failure.cause.transient:
            message = f"The wheel was not built a second time. {failure.message}"
            return _with_warning(first, "unchecked", message)

        varied = {
            "clock": not first.recipe.fixed_clock,
            "job count": second.jobs != first.jobs or lacks_a_core,
            "paths": True,
            _EMULATION: emulate,
        }
        verdict = Reproducibility(
            varied=tuple(filter(varied.get, varied)),
            reproduced=second.wheel is not None and second.wheel.sha256 == first.wheel.sha256,
            sha256=second.wheel.sha256 if second.wheel else None,
        )
        subject = f"A second build, which varied {', '.join(verdict.varied)},"
        if verdict.reproduced:
            self.emit(Noted(f"{subject} gave the same bytes."))
            return replace(first, reproducibility=verdict)
        if second.wheel:
            members, causes = self._explain(first, second, started)
            if emulate:  # The bytes of a binary can look like a date or a count by chance.
                third, _ = self._build_again(first, emulate=False)
                if third.wheel and third.wheel.sha256 == first.wheel.sha256:
                    causes = (_EMULATION,)
            verdict = msgspec.structs.replace(verdict, members=members, causes=causes)
            message = f"{subject} differs in {listed(members)}. Likely cause: {', '.join(causes)}."
            if _EMULATION in causes:
                message += " A host-speed tool gives other bytes; --emulate-all leaves them out."
        else:
            reasons = [each for each in (second.failure, *second.findings) if each]
            message = " ".join([f"{subject} failed.", *(each.message for each in reasons[:1])])
        return _with_warning(replace(first, reproducibility=verdict), "unreproducible", message)

    def _build_again(self, first: Attempt, *, emulate: bool) -> tuple[Attempt, bool]:
        """Build from the same inputs. Also say whether that had a core less."""
        ctx, plan = self.ctx, first.plan
        assert plan
        settings = ctx.settings.replace(jobs=first.jobs - 1 or 2)
        plan = replace(plan, variables=first.variables, crates=first.crates)
        plan = replace(plan, clock_ahead=_CLOCK_AHEAD, compile_cache=None)

        def emit(event: Event) -> None:
            self.emit(Nested(event))

        def same_deps(requirements: object, installed: object, stage: str) -> list[PinnedWheel]:
            pins = (pin for pin in first.build_requires if pin.stage == stage)
            return [PinnedWheel(pin, ctx.cache.path_of(pin.sha256)) for pin in pins]

        if emulate:
            seconds = min(_A_FEW_MINUTES, settings.timeout or _A_FEW_MINUTES)
            settings = settings.replace(emulate_all=True, timeout=seconds)
            preparer = Preparer(ctx.cache, ctx.fetcher, settings, ctx.target)
            system = preparer.pinned_root(plan.system.root.lock, plan.system.tool_lock, emit)
            plan = replace(plan, system=system)
        with _one_core_less() as lacks_a_core:
            second = run_attempt(
                replace(ctx, settings=settings), plan, same_deps, self.tracker, emit
            )
        if first.wheel and second.wheel:
            second = replace(
                second, wheel=retag(second.wheel, first.wheel.tags, ctx.cache, settings)
            )
        return second, lacks_a_core and first.recipe.jobs != 1

    def _explain(
        self, first: Attempt, second: Attempt, between: float
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Name the members that differ, and the likely causes. `between` is a time of day."""
        assert first.wheel and second.wheel
        cores, path_of = len(os.sched_getaffinity(0)), self.ctx.cache.path_of
        times = self.emit.started.timestamp(), between
        old = Circumstances(path_of(first.wheel.sha256), *times, {first.jobs, cores})
        times = between + _CLOCK_AHEAD, time.time() + _CLOCK_AHEAD
        new = Circumstances(path_of(second.wheel.sha256), *times, {second.jobs, cores - 1 or 1})
        differences = compare(first.wheel.members, old.wheel, new.wheel, self.ctx.settings)
        members = tuple(difference.member for difference in differences)
        return members, tuple(map(str, likely_causes(members, old, new, self.ctx.settings)))

    def _propose(self, attempt: Attempt) -> Repair | None:
        verdict = attempt.reproducibility
        if not verdict or verdict.reproduced:
            return None
        if _EMULATION in verdict.causes:
            return _WITHOUT_THE_ASSEMBLER if any(".so" in m for m in verdict.members) else None
        # A number in a binary shows no pattern, so a quick build gets both fixes on trial.
        is_explained = verdict.causes and all(cause in _FIXES for cause in verdict.causes)
        suspects = verdict.causes if is_explained or not _is_quick(attempt) else _FIXES
        if not (causes := [each for each in _FIXES if each in suspects and each in verdict.varied]):
            return None
        recipes, remedies = zip(*(_FIXES[cause] for cause in causes), strict=True)
        return Repair(
            kind="reproducibility",
            problem=f"The wheel may depend on the {' or the '.join(causes)}.",
            remedy=" and ".join(remedies),
            recipe=recipes[0] | recipes[-1],
        )


def _is_quick(attempt: Attempt) -> bool:
    """Say whether the build should take no more than a few minutes, even if all is emulated."""
    return attempt.seconds * _EMULATION_SLOWDOWN < _A_FEW_MINUTES


def _with_warning(attempt: Attempt, kind: str, message: str) -> Attempt:
    return replace(attempt, warnings=[*attempt.warnings, BuildWarning(kind, message)])


@contextmanager
def _one_core_less() -> Iterator[bool]:
    """Change what `nproc` says in sandboxes that this thread starts, if it has several cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[1:] or cores)
    try:
        yield len(cores) > 1
    finally:
        os.sched_setaffinity(0, cores)
