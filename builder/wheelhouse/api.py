"""From a request to a filled wheel folder.

Each step is imported only when it is needed, since that takes longer than a repeated request does.
"""

from builder.pipeline.context import BuildContext, open_context
from builder.provenance.files import signer_for
from builder.records.wheelhouse import Member, Wheelhouse
from builder.tree.buildable import Buildable
from builder.tree.request import Request
from builder.tree.schedule import Builds, Observer
from builder.wheelhouse.folder import no_stale_lock


def fill(request: Request, observer: Observer) -> Wheelhouse:
    """Build the named packages or, under --deps, gather their whole run-time tree.

    A package that fails is a member too, and does not stop the others.
    """
    settings = request.settings
    signer_for(settings)  # A key that cannot sign is refused before any work.
    with (
        open_context(settings) as ctx,
        no_stale_lock(settings.wheel_dir, renewing=settings.deps, inputs=request.files),
    ):
        if settings.deps:
            from builder.wheelhouse.assembly import assemble

            house = assemble(request, ctx, observer)
        else:
            house = _build_named(request, ctx, observer)
        if not house.failures:
            _finish(house, request, ctx, observer)
        return house


def _build_named(request: Request, ctx: BuildContext, observer: Observer) -> Wheelhouse:
    wanted = [Buildable.of(entry, request) for entry in request.distinct_entries()]
    with Builds(ctx, observer, live_log=len(wanted) == 1) as builds:
        builds.add(wanted)
        while builds.advance():
            pass
    house = Wheelhouse(ctx.target.name, ctx.settings.wheel_dir)
    for buildable in wanted:
        result = builds.results[buildable]
        if result.wheel:
            reused = buildable in builds.reused
            house.members.append(Member.of_build(result.record, result.record_file, reused=reused))
        else:
            house.failures.append(result.record)
    return house


def _finish(house: Wheelhouse, request: Request, ctx: BuildContext, observer: Observer) -> None:
    if ctx.settings.with_debs:
        from builder.wheelhouse.debs import write_debs

        with observer.watch("wheelhouse") as emit:
            house.debs = write_debs(house, ctx, emit)
    if ctx.settings.test_command:
        from builder.wheelhouse.testing import run_test

        house.test = run_test(house, request, ctx, observer)
    if ctx.settings.deps:
        from builder.wheelhouse.lockfile import write_locks

        write_locks(house, ctx, signer_for(ctx.settings))
