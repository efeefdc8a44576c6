"""From a request to a filled wheel folder.

Each step is imported only when it is needed, since that takes longer than a repeated request does.
"""

from builder.events import Emit
from builder.pipeline.context import BuildContext, open_context
from builder.provenance.files import signer_for
from builder.records.wheelhouse import Member, NeededPackage, Wheelhouse
from builder.tree.buildable import Buildable
from builder.tree.request import Request
from builder.tree.schedule import Builds, Observer
from builder.wheelhouse.folder import Destination, in_turn, no_stale_lock
from builder.wheelhouse.last_test import forget_failed_test
from builder.wheelhouse.reporter import Reporter


def fill(request: Request, observer: Observer) -> Wheelhouse:
    """Build the named packages or, under --deps, gather their whole run-time tree.

    A package that fails does not stop the others.
    """
    settings = request.settings
    signer_for(settings)  # A key that cannot sign is refused before any work.
    only_builds = not (settings.deps or settings.with_debs or settings.test_command)
    with (
        open_context(settings) as ctx,
        in_turn(settings.wheel_dir, observer.note, shared=only_builds),
        ctx.cache.scratch("wheelhouse") as staging,
    ):
        forget_failed_test(settings.wheel_dir, ctx.cache)
        if request.test.apt or settings.system_package:
            with observer.watch("wheelhouse") as emit:
                check_debian_names(request, ctx, emit)
        for board in ctx.boards:  # Nor should a kernel that cannot be had.
            with observer.watch(board.name) as emit:
                ctx.kernels.kernel(board, emit)
        destination = Destination(settings.wheel_dir, staging, ctx.cache)
        if settings.deps:
            from builder.wheelhouse.making import make_wheelhouse

            return make_wheelhouse(request, ctx, observer, destination)
        return _build_named(request, ctx, observer, destination)


def check_debian_names(request: Request, ctx: BuildContext, emit: Emit) -> None:
    """Refuse a Debian package that the target lacks, so that the slip does not wait for builds."""
    from builder.pipeline.debian_packages import require_packages

    flags = {"--system-package": ctx.settings.system_package, "--test-apt": request.test.apt}
    for flag in filter(flags.get, flags):
        require_packages(ctx, flags[flag], flag, emit)


def _build_named(
    request: Request, ctx: BuildContext, observer: Observer, destination: Destination
) -> Wheelhouse:
    """Build each named package straight into the wheel folder."""
    settings = ctx.settings
    system = tuple(map(NeededPackage, settings.system_package))
    house = Wheelhouse(ctx.target.name, settings.wheel_dir, system_packages=system)
    wanted = [Buildable.of(entry, request) for entry in request.distinct_entries()]
    with Reporter(observer, waits=bool(settings.test_command), members=house.members) as reporter:
        with (
            no_stale_lock(settings.wheel_dir, observer.note),
            Builds(ctx, reporter, live_log=len(wanted) == 1) as builds,
        ):
            builds.add(wanted)
            while builds.advance():
                pass
        for buildable in wanted:
            result, reused = builds.results[buildable], buildable in builds.reused
            if result.wheel:
                house.members.append(
                    Member.of_build(result.record, result.record_file, reused=reused)
                )
            else:
                house.failures.append(result.record)
        if settings.with_debs and not house.failures:
            from builder.wheelhouse.debs import stage_debs

            house.debs = house.folder / stage_debs(house, ctx, observer, destination)
            destination.take_debs()
        if settings.test_command and not house.failures:
            from builder.wheelhouse.testing import run_test

            house.test = run_test(house, request, ctx, observer)
    return house
