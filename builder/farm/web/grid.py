"""Query a project's table of releases by target, reading little of those on other pages."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from builder.farm.db import heartbeats
from builder.farm.db.catalogue import LAST_ATTEMPT
from builder.farm.db.database import Row
from builder.farm.db.schema import Kind, Rebuild, State, files, jobs

# Written into the statement: binding fifty numbers takes longer than the query does.
_IDS = sa.bindparam("ids", expanding=True, literal_execute=True, type_=sa.Integer)
_JOBS = sa.select(*jobs.c["release_id", "target", "kind", "reason"], LAST_ATTEMPT).where(
    jobs.c.release_id.in_(_IDS)
)
_WHEELS = (
    sa.select(*files.c["release_id", "target", "build_id", "size", "verdict", "withdrawn"])
    .where(files.c.release_id.in_(_IDS))
    .order_by(files.c.published)
)
_BADGES = {Rebuild.UNCHECKED: State.BUILT, Rebuild.FAILED: "rebuild-failed"}


class CellItem(NamedTuple):
    """Describe a wheel or a job in a cell of the table."""

    state: str
    build_id: int | None
    reason: str = ""
    size: int | None = None


def cells(connection: sa.Connection, shown: Sequence[Row]) -> dict[tuple[int, str], list[CellItem]]:
    """Map each release id and target to its wheel, and to its job where that has more to say."""
    wheels: dict[tuple[int, str], CellItem] = {}
    present = {"ids": [release.id for release in shown if not release.removed]}
    for release, target, build, size, verdict, why in connection.execute(_WHEELS, present).all():
        if why is None:
            wheels[release, target] = CellItem(_BADGES.get(verdict, verdict), build, size=size)
        elif not (earlier := wheels.get((release, target))) or earlier.size is None:
            wheels[release, target] = CellItem(State.WITHDRAWN, build, why)
    found = {key: [wheel] for key, wheel in wheels.items()}
    every = {"ids": [release.id for release in shown]}
    query = _JOBS.add_columns(heartbeats.true_state(connection))
    for release, target, kind, reason, build, state in connection.execute(query, every).all():
        is_told = state in (State.BUILT, State.WITHDRAWN) and (release, target) in wheels
        if kind == Kind.BUILD and not is_told:
            entry = CellItem("removed" if state == State.BUILT else state, build, reason)
            found.setdefault((release, target), []).append(entry)
    return found
