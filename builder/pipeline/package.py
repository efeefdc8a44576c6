"""One package's way from a spec to a record, with the builds that it needs on the way."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import msgspec
from packaging.requirements import Requirement

from builder import events
from builder.environment.build import BuildEnvironment
from builder.environment.deps import BuildDeps, ResolvedDeps
from builder.environment.plan import BuildPlan, Retry
from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure
from builder.events import Emit
from builder.index.candidate import Candidate
from builder.pipeline.attempt import run_attempt
from builder.pipeline.checks import check_build
from builder.pipeline.checks.boards import import_on_boards
from builder.pipeline.checks.import_runner import standby_for
from builder.pipeline.checks.libraries import needed_by_requirements
from builder.pipeline.checks.published import published_wheel
from builder.pipeline.context import BuildContext
from builder.pipeline.outcomes import Built, Failed, RequirementFailure, until_settled
from builder.pipeline.outputs import host_faults
from builder.pipeline.recording import failed_record, make_record
from builder.pipeline.retry import RepairSearch
from builder.pipeline.second_build import SecondBuild
from builder.pipeline.tracker import Tracker
from builder.pipeline.verdicts import conclude
from builder.recipes.files import load_recipe
from builder.records.journal import Journal
from builder.records.model import Record, Stage
from builder.records.recipe import Recipe
from builder.sources.fetch import fetch_source
from builder.sources.sdist import Spec, expected_identity


@dataclass(frozen=True)
class PackageBuilder:
    """Builds packages for one target, or takes them from the cache."""

    ctx: BuildContext
    tracker: Tracker

    def build(
        self,
        spec: Spec | Candidate,
        journal: Journal,
        *,
        hashes: Collection[str] = (),
        extra: Recipe | None = None,
    ) -> Record:
        """Return a package's record. A failure is in the record, and not raised."""
        ctx, tracker = self.ctx, self.tracker
        top_level, results = not tracker.parents, ctx.results
        rebuild = top_level and ctx.settings.rebuild
        try:
            with host_faults():
                with ThreadPoolExecutor(1) as pool:  # While the index answers.
                    pool.submit(lambda: ctx.preparer.check_ahead())
                    sdist = fetch_source(spec, ctx.finder, ctx.cache, ctx.settings, journal, hashes)
                for warning in ctx.finder.warnings:
                    journal.note(warning)
                tracker.check_nesting(sdist)
                recipe = load_recipe(sdist, ctx.settings, ctx.target.name, top_level=top_level)
                recipe |= extra or Recipe()
                key = results.sdist_key(sdist, recipe)
                with nullcontext() if rebuild else tracker.wait_for_others(key, sdist, journal):
                    # A target has no lock before its first build, so the key may have changed.
                    lock, key = results.target_lock, results.sdist_key(sdist, recipe)
                    if reused := None if rebuild else results.get(key, share=not top_level):
                        record = msgspec.structs.replace(reused, source=sdist.source)
                    else:
                        plan = BuildPlan(sdist, recipe, ctx.settings.allow_network)
                        record = self._build(plan, journal)
                        key = results.sdist_key(sdist, recipe)
                        if results.is_of_current_lock(record, lock):
                            results.put(key, record, share=not top_level)
                if isinstance(spec, Requirement) and record.wheel and not extra:
                    results.put_pin(spec, sdist, key)
                if top_level and not ctx.settings.deps:  # A wheelhouse is imported as a whole.
                    record = import_on_boards(ctx, record, journal)
        except BuildFailure as failure:
            return failed_record(ctx, journal, *expected_identity(spec), failure)
        return conclude(record, ctx, journal, reused=bool(reused), top_level=top_level)

    def _build(self, first: BuildPlan, journal: Journal) -> Record:
        ctx, tracker = self.ctx, self.tracker
        search = RepairSearch(ctx, first, SecondBuild(ctx, tracker, journal).confirm, journal)
        deps_for = partial(self.resolved_deps, emit=journal)
        with ThreadPoolExecutor(1) as pool:
            published = pool.submit(published_wheel, ctx.finder, ctx.cache, first.sdist)

            def attempt(plan: BuildPlan) -> Built | Failed | Retry:
                with standby_for(ctx, plan.recipe.runtime_apt) as standby:
                    outcome = run_attempt(ctx, plan, deps_for, tracker, standby.watching(journal))
                    if isinstance(outcome, Built):
                        outcome = check_build(ctx, outcome, published.result, standby, journal)
                return search.review(outcome)

            outcome = until_settled(search.first_plan, attempt)
        return make_record(ctx, journal, outcome, search.repairs)

    def resolved_deps(self, env: BuildEnvironment, emit: Emit) -> BuildDeps:
        """Take build requirements from the indexes, and build those that have no wheel."""
        plan = env.plan
        ctx = replace(self.ctx, settings=self.ctx.settings.replace(compile_cache=False))
        below = replace(self, ctx=ctx, tracker=self.tracker.below(plan.sdist))

        def build(candidate: Candidate) -> PinnedWheel:
            record = below.build(candidate, Journal(lambda event: emit(events.Nested(event))))
            context = f"The build requirement {candidate} could not be built."
            wheel = record.require_wheel(context, RequirementFailure)
            path = ctx.cache.path_of(wheel.sha256)
            return PinnedWheel.of(candidate.name, record.version, wheel.filename, path, record)

        locks = None if ctx.settings.no_repair else ctx.preparer.locks
        resolve = ResolvedDeps(ctx.finder, plan, build=build, locks=locks, emit=emit)

        def deps(
            requirements: Sequence[Requirement], installed: Sequence[PinnedWheel], stage: Stage
        ) -> list[PinnedWheel] | Retry:
            if isinstance(wheels := resolve(requirements, installed, stage), Retry):
                return wheels
            packages = needed_by_requirements(ctx, wheels, env.root, plan.recipe)
            return Retry.adding(plan, Recipe(apt=packages)) if packages else wheels

        return deps
