"""Connect to the catalogue, on SQLite or PostgreSQL, and migrate it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from builder.errors import BuilderError, UsageError
from builder.farm.config import FarmConfig
from builder.farm.db.schema import Moment, targets

REVISION = "0004"
SQLITE_FILE = "farm.sqlite"
_MIGRATION_LOCK = 0x6661726D
_LONGEST_PAUSE = "45s"
# Without these, a server that has vanished would be waited for forever.
_NETWORK_TIMEOUTS = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 15}

Row = sa.Row[*tuple[Any, ...]]
Select = sa.Select[*tuple[Any, ...]]


class DatabaseUnavailable(BuilderError):
    """Report that the database cannot be used for now."""

    exit_status = 3


class Database:
    """Open connections to the catalogue. Thread-safe."""

    def __init__(self, config: FarmConfig) -> None:
        self.url = _url(config)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.timeouts = {"timeout": 60} if self.is_sqlite else _NETWORK_TIMEOUTS
        self.engine = sa.create_engine(
            self.url,
            connect_args=self.timeouts,
            pool_pre_ping=not self.is_sqlite,
            json_deserializer=msgspec.json.decode,
        )
        on_connect = _enforce_foreign_keys if self.is_sqlite else _plan_for_short_queries
        sa.event.listen(self.engine, "connect", on_connect)

    @classmethod
    def open(cls, config: FarmConfig, *, create: bool = True) -> "Database":
        """Connect, and bring the catalogue up to date. Without `create`, it must have a target."""
        database = cls(config)
        if database.is_sqlite:
            if not (create or Path(database.address).exists()):
                raise database._no_farm()
            database._use_wal()
        with database.read() as connection:
            revision = _revision(connection)
            if not (create or (revision and connection.scalar(sa.select(targets.c.name)))):
                raise database._no_farm()
        if revision != REVISION:
            database._migrate()
        return database

    @property
    def address(self) -> str:
        """Return the file's path, or the server's URL without its password."""
        return str(self.url.database if self.is_sqlite else self.url.set(query={}))

    def _no_farm(self) -> UsageError:
        return UsageError(
            f"There is no farm at {self.address}, or nothing was ever added to it.",
            hint="Check the `dir` and `database` settings, and BUILDER_FARM_DIR.",
        )

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.explained(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, *, may_pause: bool = False) -> Iterator[sa.Connection]:
        with self.explained(), self.engine.begin() as connection:
            if self.is_sqlite:
                # SQLite has no row locks, and cannot wait when a reader turns into a writer.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif not may_pause:
                # A machine that lost power would otherwise keep its locks for hours.
                limit = f"idle_in_transaction_session_timeout = '{_LONGEST_PAUSE}'"
                connection.exec_driver_sql(f"SET LOCAL {limit}")
            yield connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn what the server, the disk or the network did into an error of ours."""
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            if isinstance(error, sa.exc.IntegrityError | sa.exc.DataError):
                raise  # a bug, which waiting would not mend
            reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise DatabaseUnavailable(
                f"Cannot use the database {self.address}: {reason}",
                hint="Check the `database` setting, and that the database exists and is running.",
            ) from error

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        with self.write() as connection:
            if not self.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            alembic = Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", "builder.farm.db:migrations")
            known = {
                script.revision for script in ScriptDirectory.from_config(alembic).walk_revisions()
            }
            if (revision := _revision(connection)) and revision not in known:
                raise UsageError(
                    f"The farm's database has revision {revision}, from a later builder.",
                    hint="Upgrade builder on this machine.",
                )
            command.upgrade(alembic, "head")

    def _use_wal(self) -> None:
        """Turn on SQLite's write-ahead log, so that readers and the writer never wait.

        A restored copy may lack it.
        """
        path = Path(self.address)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self.read() as connection:
            if connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal":
                # The switch fails, rather than waits, when two processes try it at once.
                with path.with_suffix(".lock").open("ab") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Start an INSERT that knows ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def now() -> datetime:
    return datetime.now(UTC)


def shared_now(connection: sa.Connection) -> datetime:
    """Read the database's clock, the only one that every machine of the farm shares."""
    if connection.dialect.name == "sqlite":
        return now()
    return connection.execute(sa.select(sa.func.clock_timestamp(type_=Moment()))).scalar_one()


def _url(config: FarmConfig) -> sa.URL:
    if config.database is None:
        return sa.URL.create("sqlite", database=str(config.dir.absolute() / SQLITE_FILE))
    try:
        url = sa.make_url(config.database)
        if url.get_backend_name() in ("postgres", "postgresql") and url.database:
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    except (sa.exc.ArgumentError, ValueError):
        pass
    # The value is not repeated: it may hold a password.
    raise UsageError(
        "The `database` setting is not the address of a PostgreSQL or SQLite database.",
        hint="Write it as postgresql://USER:PASSWORD@HOST/NAME, or leave it out for SQLite.",
    )


def _plan_for_short_queries(connection: Any, _: object) -> None:
    # Starting a parallel worker, or the compiler, takes longer than a page's queries do.
    connection.execute("SET max_parallel_workers_per_gather = 0; SET jit = off")
    connection.commit()


def _enforce_foreign_keys(connection: Any, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
