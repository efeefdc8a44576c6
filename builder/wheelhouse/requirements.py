"""Checks that a wheelhouse has what its wheels require, and the extras that were asked for."""

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from builder.errors import WarningKind, did_you_mean
from builder.records.model import BuildWarning, Verdict
from builder.records.wheelhouse import Member, Wheelhouse
from builder.tree.model import Tree, Unmet
from builder.tree.request import Request, project_of


def check_requirements(
    house: Wheelhouse, tree: Tree, request: Request
) -> Iterator[tuple[Member, BuildWarning]]:
    """Yield a warning for each unmet requirement and unknown extra, with its member."""
    members = house.by_name
    for unmet in tree.unmet():
        if unmet.edge.project not in request.provided and unmet.edge.asker in members:
            yield members[unmet.edge.asker], _of_unmet(unmet, request)
    typed = {
        (project_of(entry), canonicalize_name(extra))
        for entry in request.entries
        if not entry.is_locked
        for extra in entry.extras
    }
    for project, extra in tree.unknown_extras():
        metadata = tree.nodes[project].metadata
        offered = sorted(metadata.extras if metadata else ())
        warning = BuildWarning(WarningKind.EXTRA, f"It does not provide the extra '{extra}'.")
        if (project, extra) in typed:
            hint = f"{did_you_mean(extra, offered)} It has: {', '.join(offered) or 'none'}."
            warning = replace(warning, verdict=Verdict.BROKEN, hint=hint.strip())
        else:
            warning = replace(warning, hint="pip would go on without it too.")
        yield members[project], warning


def _of_unmet(unmet: Unmet, request: Request) -> BuildWarning:
    """Call a requirement broken only if a lock omits it, and nobody has chosen that."""
    edge, message = unmet.edge, str(unmet)
    locked = request.lock.by_name.get(edge.asker) if request.lock else None
    was_allowed = locked and any(each.message == message for each in locked.tree_warnings)
    # No tool locks a version that is ruled out, unless it was told to.
    is_override = unmet.held or edge.project in request.overridden
    if edge.machine or is_override or was_allowed:
        return BuildWarning(WarningKind.UNMET, message)
    hint = f"Lock again, or name {edge.project} as well."
    return BuildWarning(WarningKind.UNMET, message, Verdict.BROKEN, hint=hint)
