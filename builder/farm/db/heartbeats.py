"""Track which workers are alive."""

from collections.abc import Mapping
from datetime import timedelta

import sqlalchemy as sa

from builder.farm.db.database import Database, Row, insert, shared_now
from builder.farm.db.schema import State, jobs, slots

_REMEMBERED = timedelta(days=1)


def report(database: Database, facts: Mapping[str, object], *, valid_for: float) -> None:
    """Record a slot's heartbeat."""
    with database.write() as connection:
        moment = shared_now(connection)
        news = {"expires": moment + timedelta(seconds=valid_for), "paused": facts["paused"]}
        statement = insert(connection, slots).values({**facts, **news, "started": moment})
        connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=news))


def deregister(database: Database, slot: str) -> None:
    with database.write() as connection:
        long_lost = slots.c.expires < shared_now(connection) - _REMEMBERED
        connection.execute(slots.delete().where((slots.c.id == slot) | long_lost))


def alive(connection: sa.Connection) -> list[Row]:
    return list(connection.execute(slots.select().where(slots.c.expires > shared_now(connection))))


def recent(connection: sa.Connection) -> list[Row]:
    """List the slots that are alive or were lately lost, with a column `alive`."""
    moment = shared_now(connection)
    query = sa.select(slots, (slots.c.expires > moment).label("alive"))
    query = query.where(slots.c.expires > moment - _REMEMBERED)
    return list(connection.execute(query.order_by(slots.c.worker, slots.c.started)))


def true_state(connection: sa.Connection) -> sa.ColumnElement[str]:
    """Select a job's state. One whose worker is lost is queued, before any worker has seen that."""
    is_lost = jobs.c.slot.not_in([slot.id for slot in alive(connection)])
    return sa.case(((jobs.c.state == State.RUNNING) & is_lost, State.QUEUED), else_=jobs.c.state)
