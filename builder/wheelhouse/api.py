"""From a request to a filled wheel folder."""

from builder.pipeline.context import BuildContext, open_context
from builder.wheelhouse.builds import Build, Builds
from builder.wheelhouse.model import Observer, Wheelhouse
from builder.wheelhouse.request import Request, label_of


def fill(request: Request, observer: Observer) -> Wheelhouse:
    """Build the named packages or, under --deps, gather their whole run-time tree.

    A package that fails is a member too, and does not stop the others.
    """
    for entry in request.skipped:
        observer.note(f"Skipping {label_of(entry)}: its marker is false here ({entry.marker}).")
    with open_context(request.settings) as ctx:
        if request.settings.deps:
            # Imported only now: it takes longer than a repeated request does.
            from builder.wheelhouse.assembly import assemble

            return assemble(request, ctx, observer)
        return _build_named(request, ctx, observer)


def _build_named(request: Request, ctx: BuildContext, observer: Observer) -> Wheelhouse:
    wanted = [Build(e.spec, label_of(e), request.hashes_of(e)) for e in request.distinct_entries()]
    with Builds(ctx, observer, live_log=len(wanted) == 1) as builds:
        for build in wanted:
            builds.add(build)
        while builds.busy:
            builds.advance()
    return Wheelhouse(ctx.target, ctx.settings.wheel_dir, [build.member() for build in wanted])
