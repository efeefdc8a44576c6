"""Check that a catalogue and a store belong to the same farm.

With another store, a worker would list wheels that no server has. With another catalogue,
`prune` would find every wheel unneeded.
"""

from builder.errors import UsageError
from builder.farm.config import FarmConfig
from builder.farm.database import Database, Row
from builder.farm.schema import identity
from builder.farm.store import OWNER, Store


def open_store(config: FarmConfig, database: Database, *, claim: bool = True) -> Store:
    """Open the catalogue's own store. The first that is opened with `claim` becomes that."""
    store = Store(config)
    with database.read() as connection:
        farm = connection.execute(identity.select()).one()
    if claim and not farm.has_store:
        with database.write() as connection:
            farm = connection.execute(identity.select().with_for_update()).one()
            check_identity(farm, store)
            store.set_owner(farm.id)
            connection.execute(identity.update().values(has_store=True))
    else:
        check_identity(farm, store)
    return store


def check_identity(farm: Row, store: Store) -> None:
    """Refuse a store that is not that of `farm`, the row of `identity`.

    A missing bucket, or an empty mount point, has no owner.
    """
    owner = store.owner()
    if owner not in (farm.id, None):
        raise UsageError(
            f"The store {store.location} belongs to another farm than this database.",
            hint="Check the `database` and `store` settings.",
        )
    if farm.has_store and owner is None:
        raise UsageError(
            f"{store.location} is not this farm's store: it has no file `{OWNER}`.",
            hint="Give every machine the same `store` setting. To move one, copy all of it.",
        )
