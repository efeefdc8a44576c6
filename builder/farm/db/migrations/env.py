"""Run the migrations for Alembic. `Database` opens the connection, and holds the lock."""

from alembic import context

from builder.farm.db.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
)
context.run_migrations()
