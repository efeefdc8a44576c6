"""Decides what the next attempt at a build is, from how the last ones went."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec
from packaging.requirements import Requirement

from builder.cache.unpack import unpack
from builder.environment.plan import BuildPlan, Retry
from builder.errors import BuildFailure, Cause, WarningKind
from builder.events import Emit, Repairing, RepairTakenBack, Warned
from builder.pipeline.context import BuildContext
from builder.pipeline.history import History, LastFailure
from builder.pipeline.outcomes import Built, Failed, Run
from builder.recipes.declared import Declared
from builder.recipes.diagnosis import Diagnosis
from builder.recipes.other_targets import with_other_targets
from builder.recipes.repairs import explain_failure, propose_repairs
from builder.recipes.situation import Situation
from builder.records.model import Repair, Verdict, with_repairs
from builder.records.recipe import Recipe
from builder.targets.debian.contents import Contents
from builder.targets.debian.projects import DebianProject

T = TypeVar("T")

_MOST_ATTEMPTS = 16
_MOST_FRUITLESS = 4
_VAGUE_CATEGORIES = ("old-tools", "unrecognised", "module")
_GUESSED_FROM = ("unrecognised", "compiler", "prose")
_LATER_CAUSES = (Cause.LIMIT, Cause.BAD_WHEEL, Cause.IDENTITY_MISMATCH, Cause.REQUIRES_PYTHON)
# Repairs that change the build requirements, which can bring such failures of their own.
_GUESSES = ("older-tools", "build-requirement")


@dataclass(frozen=True)
class _Proposal:
    finding: Diagnosis
    repair: Repair
    position: int
    """Where it stands in the list of repairs."""


class RepairSearch:
    """Tries one repair at a time on top of the best attempt, and takes back those that fail."""

    def __init__(
        self, ctx: BuildContext, plan: BuildPlan, confirm: Callable[[Built], Built], emit: Emit
    ) -> None:
        """`confirm` builds again, and so is kept for a wheel that nothing else is left to mend."""
        self.repairs: list[Repair] = []
        self._ctx = ctx
        self._sdist = plan.sdist
        self._libraries_are_chosen = bool(plan.recipe.apt)
        self._confirm = confirm
        self._emit = emit
        self._history = History(ctx, plan.sdist, plan.recipe)
        self._attempts = 0
        self._best: Built | Failed | None = None
        self._is_confirming = False
        self._proposals: Iterator[_Proposal] = iter(())
        self._trying: _Proposal | None = None
        self._cleared: list[Diagnosis] = []
        self._beyond: tuple[Repair, BuildFailure] | None = None
        for repair in self._history.repairs():
            # A folder may have stopped naming what was once installed for it.
            if repair.kind != "build-requirement" or self._is_declared(repair.remedy):
                self._announce(repair)
        self.first_plan = replace(plan, recipe=with_repairs(plan.recipe, self.repairs))

    def review(self, outcome: Built | Failed | Retry) -> Built | Failed | Retry:
        """Take in how an attempt went. Return the next one, or else the one that came furthest."""
        self._attempts += 1
        if isinstance(outcome, Retry):
            if outcome.repair:
                self._announce(outcome.repair)
            return outcome
        if self._is_confirming and isinstance(outcome, Built):
            outcome = self._confirm(outcome)
        best, tried = self._best, self._trying
        if best and tried and not self._is_progress(best, outcome, tried):
            self._take_back(tried, outcome)
        else:
            best = self._take(outcome)
        proposal = next(self._proposals, None)
        if not (proposal or self._is_confirming) and isinstance(best, Built):
            self._is_confirming = True
            best = self._take(self._confirm(best))
            proposal = next(self._proposals, None)
        if not proposal:
            return self._finish(best)
        self._trying = proposal
        self._announce(proposal.repair)
        return Retry(replace(best.plan, recipe=best.plan.recipe | proposal.repair.recipe))

    def _take(self, outcome: Built | Failed) -> Built | Failed:
        self._best, self._proposals, self._beyond = outcome, self._propose(outcome), None
        return outcome

    def _finish(self, best: Built | Failed) -> Built | Failed:
        """Note the repairs that worked, or the failure."""
        if isinstance(best, Built):
            self._history.note_success(self.repairs, best.run.requirements)
            for repair in best.repairs:
                self._announce(repair)
            return best
        failure = best.failure
        if best.hook and best.run:
            failure = self._furthest_failure() or self._explain(best, best.run).failure()
        mended = with_repairs(Recipe(), self.repairs)
        self._history.note_failure(LastFailure(best.hook, failure.message, failure.lines, mended))
        return replace(best, failure=failure)

    def _furthest_failure(self) -> BuildFailure | None:
        """Return why a repair could not be made, which says more than what it was to mend."""
        if not self._beyond:
            return None
        repair, failure = self._beyond
        message = f"{repair.problem} Trying with {repair.remedy} failed too. {failure.message}"
        return BuildFailure(failure.cause, message, hint=failure.hint, lines=failure.lines)

    def _propose(self, attempt: Built | Failed) -> Iterator[_Proposal]:
        if self._ctx.settings.no_repair or not (attempt.findings and attempt.run):
            return
        tried: list[Recipe] = []
        for finding, repair in propose_repairs(self._situation(attempt, attempt.run)):
            retried = repair.kind == "retry" and any(r.kind == "retry" for r in self.repairs)
            if self._attempts >= _MOST_ATTEMPTS or len(tried) >= _MOST_FRUITLESS or retried:
                return
            # Whoever listed a package's libraries has decided which optional ones it gets.
            is_decided = finding.rule == "degraded" and self._libraries_are_chosen
            if repair.recipe not in tried and not is_decided:
                tried.append(repair.recipe)
                yield _Proposal(finding, repair, len(self.repairs))

    def _announce(self, repair: Repair) -> None:
        self.repairs.append(repair)
        self._emit(Repairing(repair.problem, repair.remedy))

    def _take_back(self, proposal: _Proposal, outcome: Built | Failed) -> None:
        if isinstance(outcome, Failed) and not (outcome.hook or _is_a_guess(proposal)):
            self._beyond = self._beyond or (proposal.repair, outcome.failure)
        self._cleared.append(proposal.finding)
        self._emit(RepairTakenBack(proposal.repair.remedy))
        self.repairs[proposal.position :] = [
            msgspec.structs.replace(each, kept=False) for each in self.repairs[proposal.position :]
        ]

    def _is_progress(
        self, before: Built | Failed, after: Built | Failed, proposal: _Proposal
    ) -> bool:
        if isinstance(before, Built):
            return isinstance(after, Built) and _is_better(before, after, proposal.finding)
        if isinstance(after, Built):
            return True
        if not after.findings:
            return self._outranks(after.failure.cause, proposal.repair)
        if _key(proposal.finding) in map(_key, after.findings):
            return False
        was, now = (next(f for f in each.findings if not f.quiet) for each in (before, after))
        if proposal.repair.kind == "older-tools":
            # Old tools fail in ways of their own. Only a failure that is understood is a step on.
            return _key(now) != _key(was) and now.category not in _VAGUE_CATEGORIES
        return _key(now) != _key(was)

    def _outranks(self, cause: Cause, repair: Repair) -> bool:
        """Say whether a failure that the host saw after a repair is the one that the user needs."""
        by_hand = cause is Cause.MISSING_SYSTEM_PACKAGE and self._ctx.settings.engine == "none"
        got_further = cause in _LATER_CAUSES and repair.kind not in _GUESSES
        return cause.transient or cause is Cause.TIMEOUT or by_hand or got_further

    def _situation(self, attempt: Built | Failed, run: Run) -> Situation:
        return Situation(
            sdist=self._sdist,
            recipe=attempt.plan.recipe,
            root=run.prepared.system.root,
            requirements=run.requirements,
            findings=attempt.findings,
            contents=lambda: self._contents,
            declared=lambda: self._declared,
            debian=lambda: self._debian,
            failed_probes=attempt.failed_probes if isinstance(attempt, Failed) else (),
        )

    def _is_declared(self, requirement: str) -> bool:
        name = Requirement(requirement).name
        return not self._sdist.folder or self._declared.distribution_for(name) is not None

    @cached_property
    def _declared(self) -> Declared:
        sdist = self._sdist
        with self._ctx.cache.scratch("declared") as folder:
            unpack(sdist.archive, sdist.source.filename, folder / "src", self._ctx.settings)
            return Declared.read(folder / "src", self._ctx.target.platform.markers())

    @cached_property
    def _contents(self) -> Contents | None:
        return self._ask_debian(lambda: self._ctx.preparer.contents(self._emit))

    @cached_property
    def _debian(self) -> DebianProject | None:
        if not self._sdist.promised:  # A local project only shares its name with Debian's.
            return None
        return self._ask_debian(lambda: self._ctx.preparer.indexes.project(self._sdist.name))

    def _ask_debian(self, question: Callable[[], T]) -> T | None:
        try:
            return question()
        except BuildFailure as failure:
            if failure.cause is not Cause.INDEX_UNAVAILABLE:
                raise
            message = f"Missing Debian packages cannot be looked up. {failure.message}"
            self._emit(Warned("index", message))
            return None

    def _explain(self, failed: Failed, run: Run) -> Diagnosis:
        situation = self._situation(failed, run)
        finding = explain_failure(situation, self._cleared)
        return with_other_targets(finding, situation, self._ctx.preparer)


def _is_better(before: Built, after: Built, finding: Diagnosis) -> bool:
    """Say whether a wheel has lost the fault that was found in an earlier one, and gained none."""
    was, now = (
        {w.kind for w in b.warnings if w.verdict is Verdict.BROKEN} for b in (before, after)
    )
    if finding.rule == WarningKind.UNREPRODUCIBLE:
        return now < was and after.reproducibility is not None
    # A new fault that has a finding of its own may be mended next.
    return _key(finding) not in map(_key, after.findings) and bool(now <= was or after.findings)


def _is_a_guess(proposal: _Proposal) -> bool:
    return proposal.repair.kind == "older-tools" or proposal.finding.category in _GUESSED_FROM


def _key(finding: Diagnosis) -> tuple[str, str]:
    return finding.rule, finding.subject or finding.message
