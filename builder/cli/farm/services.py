"""Define `up`, `worker` and `serve`."""

from typing import TYPE_CHECKING

import click

from builder.cli.farm.shared import BUILD, with_farm
from builder.cli.options import SectionedCommand, with_settings
from builder.settings import Settings

if TYPE_CHECKING:
    from builder.farm.config import FarmConfig

_host = click.option("--host", metavar="ADDRESS", help="Listen here (default: 127.0.0.1).")
_port = click.option("--port", metavar="N", help="Listen on this port (default: 8080).")
_slots = click.option("--slots", metavar="N", help="Builds at once (default: one for two cores).")
_name = click.option("--name", metavar="NAME", help="Call the worker this (default: HOST-PID).")


@click.command(cls=SectionedCommand)
@_host
@_port
@_slots
@_name
@with_farm("host", "port", "slots", "name")
@with_settings(BUILD)
def up(farm: "FarmConfig", settings: Settings) -> int:
    """Run a worker and the server together.

    \b
    Example:
      builder farm up --host 0.0.0.0 --port 8080
    """
    from builder.farm.processes import supervise
    from builder.farm.web.server import server_task
    from builder.farm.worker.slot import worker_tasks

    tasks = [*worker_tasks(farm, settings, drain=False), server_task(farm)]
    return supervise(tasks, grace=farm.grace)


@click.command(cls=SectionedCommand)
@click.option("--drain", is_flag=True, help="Exit once no job is queued or running.")
@_slots
@_name
@with_farm("slots", "name")
@with_settings(BUILD)
def worker(farm: "FarmConfig", settings: Settings, drain: bool) -> int:
    """Take jobs, and check watched projects on schedule.

    Without --target, it takes every target that this machine can run.

    \b
    Examples:
      builder farm worker --target bookworm-armv7l --slots 2
      builder farm worker --drain
    """
    from builder.farm.processes import supervise
    from builder.farm.worker.slot import worker_tasks

    return supervise(worker_tasks(farm, settings, drain=drain), grace=farm.grace)


@click.command()
@_host
@_port
@with_farm("host", "port")
def serve(farm: "FarmConfig") -> int:
    """Serve the index and the pages.

    \b
    Example:
      builder farm serve --port 8080
    """
    from builder.farm.processes import supervise
    from builder.farm.web.server import server_task

    return supervise([server_task(farm)], grace=farm.grace)


COMMANDS = (up, worker, serve)
