"""From a request to a filled wheel folder."""

from builder.pipeline.context import BuildContext, open_context
from builder.provenance.files import signer_for
from builder.wheelhouse.builds import Build, Builds
from builder.wheelhouse.folder import no_stale_lock
from builder.wheelhouse.model import Observer, Wheelhouse
from builder.wheelhouse.request import Request, label_of


def fill(request: Request, observer: Observer) -> Wheelhouse:
    """Build the named packages or, under --deps, gather their whole run-time tree.

    A package that fails is a member too, and does not stop the others.
    """
    settings, signer = request.settings, signer_for(request.settings)
    for note in request.notes():
        observer.note(note)
    with (
        open_context(settings) as ctx,
        no_stale_lock(settings.wheel_dir, renewing=settings.deps, inputs=request.files),
    ):
        if not settings.deps:
            return _build_named(request, ctx, observer)
        # Imported only now: they take longer than a repeated request does.
        from builder.wheelhouse.assembly import assemble
        from builder.wheelhouse.lockfile import write_locks

        house = assemble(request, ctx, observer)
        if not house.failed:
            write_locks(house, ctx, signer)
        return house


def _build_named(request: Request, ctx: BuildContext, observer: Observer) -> Wheelhouse:
    wanted = [
        Build(entry.spec, label_of(entry), request.hashes_of(entry), entry.files, entry.name)
        for entry in request.distinct_entries()
    ]
    with Builds(ctx, observer, live_log=len(wanted) == 1) as builds:
        for build in wanted:
            builds.add(build)
        while builds.busy:
            builds.advance()
    return Wheelhouse(ctx.target, ctx.settings.wheel_dir, [build.member() for build in wanted])
