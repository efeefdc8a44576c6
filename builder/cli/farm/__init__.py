"""Define `builder farm`. Commands import the farm only when they run: it needs an extra."""

import logging

import click

from builder.cli.farm import admin, control, extra, intake, services
from builder.cli.report import say


class _Messages(logging.Handler):
    """Print log lines as untrusted text: they name packages and quote their errors."""

    def emit(self, record: logging.LogRecord) -> None:
        colour = "yellow" if record.levelno >= logging.WARNING else None
        say(self.format(record), label="warning:" if colour else "", colour=colour)


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if not extra.is_installed():
            formatter.write(f"\n{extra.MISSING} Run:\n  {extra.install_command()}\n")


@click.group("farm", cls=_Group)
def command() -> None:
    """Build on a schedule and serve a pip index.

    \b
    Examples:
      builder farm add markupsafe==3.0.2
      builder farm up
    """
    logging.basicConfig(handlers=[_Messages()], format="%(message)s")
    logging.getLogger("builder").setLevel(logging.INFO)


for _module in (services, intake, control, admin):
    for _subcommand in _module.COMMANDS:
        command.add_command(_subcommand)
