"""The `builder` command. Each subcommand is the `command` of the module with its name."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module

import click

from builder.cli.streams import prepare_streams
from builder.errors import BuilderError, did_you_mean
from builder.version import __version__

_SUMMARIES = {
    "run": "Build wheels for a target.",
    "pack": "Turn a wheelhouse into a .deb, a tar file or a Docker build context.",
    "diff": "Compare two wheelhouses or locks.",
    "tree": "Show who requires what in a wheelhouse.",
    "verify": "Check signatures, rebuild from records, and compare the bytes.",
    "export": "Pack a record or a wheelhouse, with all inputs, into one archive.",
    "sbom": "Print a bill of materials, in CycloneDX.",
    "replay": "Rebuild what a pip log shows.",
    "log": "Summarise a pip log.",
    "shell": "Open a shell in a build's sandbox.",
    "targets": "List, prepare, update and remove targets.",
    "doctor": "Check this machine, and say how to mend it.",
    "cache": "Show and prune the cache.",
    "farm": "Build on a schedule and serve a pip index.",
}
_SYNONYMS = {"build": "run", "wheel": "run"}


class _LazyGroup(click.Group):
    """Imports only the subcommand that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _SUMMARIES:
            command: click.Command = import_module(f"builder.cli.{cmd_name}").command
            return command
        if not ctx.resilient_parsing:
            hint = did_you_mean(_SYNONYMS.get(cmd_name, cmd_name), [*_SUMMARIES, "--help"])
            ctx.fail(f"No such command {cmd_name!r}. {hint}".rstrip())
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_SUMMARIES.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="builder %(version)s")
def cli() -> None:
    """Build reproducible wheels for Raspberry Pi and other ARM boards.

    \b
    Example:
      builder run markupsafe==3.0.2
    """


def main() -> None:
    # Searching imported modules for cycles, as they load and at exit, is 5% of a small build.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # httpx does without its own command, whose rich and Pygments take as long to import as it does.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # As for Ctrl-C: unwind, so that sandboxes end and temporary files go.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    prepare_streams()
    if os.path.expanduser("~") == "~":  # Neither HOME nor a passwd entry, as in some containers.
        os.environ["HOME"] = "/nonexistent"
    try:
        sys.exit(cli.main(prog_name="builder", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.exit(130)
    except (BuilderError, OSError) as error:
        from builder.cli.report import show_error

        sys.exit(show_error(error))
