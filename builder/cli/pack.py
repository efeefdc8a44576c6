from pathlib import Path
from typing import Any

import click

from builder.cli import options
from builder.cli.progress import Display
from builder.cli.report import say
from builder.errors import UsageError
from builder.pack.api import FORMATS, pack
from builder.pack.application import Choices
from builder.provenance.envelope import Verifier
from builder.reproduce.verify import Checks
from builder.settings import Settings
from builder.util.text import format_size

_FLAGS = options.FETCHING | {"target", "sign_key", "engine", "jobs"}
_TAR = (".tar", ".gz", ".tgz", ".xz")


@click.command(cls=options.SectionedCommand)
@click.argument("folder", type=options.PATH)
@click.option(
    "--format", "form", type=click.Choice(list(FORMATS)), default="deb", help="Default: deb."
)
@click.option(
    "-o", "--output", type=click.Path(), default=".", metavar="FILE", help="Or a folder for it."
)
@click.option("--name", metavar="NAME", help="Default: the project's.")
@click.option("--version", metavar="VERSION", help="Default: the project's.")
@click.option("--command", metavar="CMD", help="What starts the application, if it has no command.")
@click.option("--revision", metavar="TEXT", help="For deb. Default: when the lock last changed.")
@click.option("--maintainer", metavar="'NAME <ADDRESS>'", help="For deb.")
@click.option(
    "--unit",
    "units",
    type=options.PATH,
    metavar="FILE",
    multiple=True,
    help="For deb: add this systemd service. Repeatable.",
)
@click.option("--prefix", metavar="DIR", help="For venv: where it will be. Default: /opt/NAME.")
@click.option(
    "--key", type=options.PATH, metavar="FILE", help="First check that this PEM public key signed."
)
@options.with_settings(_FLAGS)
def command(
    folder: Path, form: str, output: str, key: Path | None, settings: Settings, **chosen: Any
) -> None:
    """Turn a wheelhouse FOLDER into one file that installs its application.

    \b
    Examples:
      builder pack wheelhouse --format deb --unit app.service
      builder pack wheelhouse --format venv --prefix /home/pi/app -o app.tar.gz
      builder pack wheelhouse --format docker -o app.tar
    """
    of_others = {name for each in FORMATS.values() for name in each.CHOICES}
    options.refuse_flags(of_others - FORMATS[form].CHOICES, f"with --format {form}")
    options.refuse_second_target()
    if output.endswith(_TAR if form == "deb" else ".deb"):
        message = f"{output} is not a name for --format {form}."
        raise UsageError(message, hint="Give --format, or name another file.")
    if output.endswith("/"):
        Path(output).mkdir(parents=True, exist_ok=True)
    checks = Checks(settings, Verifier(key) if key else None, rebuild=False)
    with Display() as display, display.watch(str(folder)) as emit:
        packed = pack(folder, form, Path(output), Choices(**chosen), checks, emit)
    size = format_size(packed.path.stat().st_size)
    say(f"{packed.path}, {size}", label="packed:", colour="green", err=False)
    if packed.envelope:
        say(str(packed.envelope), label="signed:", err=False)
    for line in packed.next_steps:
        say(line, label="to install:", err=False)
