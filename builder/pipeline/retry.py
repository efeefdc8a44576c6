"""Decides what the next attempt at a build is, from how the last ones went."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec
from packaging.requirements import Requirement

from builder.cache.unpack import unpack
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Repairing, RepairTakenBack, Warned
from builder.pipeline.attempt import Attempt
from builder.pipeline.context import BuildContext
from builder.pipeline.history import History, LastFailure
from builder.pipeline.other_targets import with_other_targets
from builder.recipes.declared import Declared
from builder.recipes.diagnosis import Diagnosis
from builder.recipes.repairs import explain_failure, propose_repairs, warnings_for
from builder.recipes.situation import Situation
from builder.records.model import Repair, with_repairs
from builder.records.recipe import Recipe
from builder.sources.sdist import Sdist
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

    def __init__(self, ctx: BuildContext, sdist: Sdist, recipe: Recipe, emit: Emit) -> None:
        self.repairs: list[Repair] = []
        self._ctx = ctx
        self._sdist = sdist
        self._libraries_are_chosen = bool(recipe.apt)
        self._emit = emit
        self._history = History(ctx, sdist, recipe)
        self._attempts = 0
        self._best: Attempt | None = None
        self._proposals: Iterator[_Proposal] = iter(())
        self._trying: _Proposal | None = None
        self._cleared: list[Diagnosis] = []
        self._beyond: tuple[Repair, BuildFailure] | None = None
        for repair in self._history.repairs():
            # A folder may have stopped naming what was once installed for it.
            if repair.kind != "build-requirement" or self._is_declared(repair.remedy):
                self._announce(repair)
        self._next: Recipe | None = with_repairs(recipe, self.repairs)

    def next_recipe(self) -> Recipe | None:
        """Return the recipe for the next attempt, or None when there is nothing left to try."""
        recipe, self._next = self._next, None
        if recipe is None and self._best and (proposal := next(self._proposals, None)):
            self._trying = proposal
            self._announce(proposal.repair)
            return self._best.recipe | proposal.repair.recipe
        return recipe

    def add(self, attempt: Attempt) -> None:
        """Take in how the attempt with the last recipe went."""
        self._attempts += 1
        if needs := attempt.needs:
            self._next = needs.added_to(attempt.recipe)
            if needs.repair:
                self._announce(needs.repair)
        elif (
            self._best and self._trying and not self._is_progress(self._best, attempt, self._trying)
        ):
            if attempt.failure and not _is_a_guess(self._trying):
                self._beyond = self._beyond or (self._trying.repair, attempt.failure)
            self._take_back(self._trying)
        else:
            self._best, self._proposals, self._beyond = attempt, self._propose(attempt), None

    @property
    def best(self) -> Attempt:
        """The attempt that has come furthest."""
        assert self._best
        return self._best

    def settle(self, attempt: Attempt, repairs: Sequence[Repair]) -> None:
        """Take an attempt that was made after the search as the best, with its repairs."""
        self._best = attempt
        self.repairs += repairs

    def finish(self) -> Attempt:
        """Return the attempt that came furthest, with its wheel or its failure, and note it."""
        best = self.best
        if best.wheel:
            self._history.note_success(self.repairs, best.build_requires)
            if best.forced_name:
                problem = f"No installer on the target takes {best.forced_name}."
                remedy = "the target's own platform tag"
                self._announce(Repair(kind="tag", problem=problem, remedy=remedy, recipe=Recipe()))
            return replace(
                best, warnings=[*best.warnings, *warnings_for(self.repairs, best.output)]
            )
        failure = best.failure or self._furthest_failure() or self._explain(best).failure()
        mended = with_repairs(Recipe(), self.repairs)
        note = LastFailure(best.failed_hook, failure.message, failure.lines, mended)
        self._history.note_failure(note)
        return replace(best, failure=failure)

    def _furthest_failure(self) -> BuildFailure | None:
        """Return why a repair could not be made, which says more than what it was to mend."""
        if not self._beyond:
            return None
        repair, failure = self._beyond
        message = f"{repair.problem} Trying with {repair.remedy} failed too. {failure.message}"
        return BuildFailure(failure.cause, message, hint=failure.hint, lines=failure.lines)

    def _propose(self, attempt: Attempt) -> Iterator[_Proposal]:
        if self._ctx.settings.no_repair or not (attempt.findings and attempt.plan):
            return
        tried: list[Recipe] = []
        for finding, repair in propose_repairs(self._situation(attempt)):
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

    def _take_back(self, proposal: _Proposal) -> None:
        self._cleared.append(proposal.finding)
        self._emit(RepairTakenBack(proposal.repair.remedy))
        self.repairs[proposal.position :] = [
            msgspec.structs.replace(each, kept=False) for each in self.repairs[proposal.position :]
        ]

    def _is_progress(self, before: Attempt, after: Attempt, proposal: _Proposal) -> bool:
        if after.failure and not after.findings and not before.wheel:
            return self._outranks(after.failure.cause, proposal.repair)
        if bool(before.wheel) != bool(after.wheel):
            return bool(after.wheel)
        if _key(proposal.finding) in map(_key, after.findings):
            return False
        if after.wheel:
            return True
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

    def _situation(self, attempt: Attempt) -> Situation:
        assert attempt.plan
        return Situation(
            sdist=self._sdist,
            recipe=attempt.recipe,
            root=attempt.plan.system.root,
            requirements=attempt.build_requires,
            findings=attempt.findings,
            contents=lambda: self._contents,
            declared=lambda: self._declared,
            debian=lambda: self._debian,
            failed_probes=attempt.failed_probes,
        )

    def _is_declared(self, requirement: str) -> bool:
        name = Requirement(requirement).name
        return not self._sdist.folder or self._declared.distribution_for(name) is not None

    @cached_property
    def _declared(self) -> Declared:
        sdist = self._sdist
        with self._ctx.cache.scratch("declared") as folder:
            unpack(sdist.archive, sdist.source.filename, folder / "src", self._ctx.settings)
            return Declared.read(folder / "src")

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

    def _explain(self, attempt: Attempt) -> Diagnosis:
        finding = explain_failure(self._situation(attempt), self._cleared)
        return with_other_targets(finding, attempt, self._ctx)


def _is_a_guess(proposal: _Proposal) -> bool:
    return proposal.repair.kind == "older-tools" or proposal.finding.category in _GUESSED_FROM


def _key(finding: Diagnosis) -> tuple[str, str]:
    return finding.rule, finding.subject or finding.message
