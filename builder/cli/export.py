from pathlib import Path

import click

from builder.cli import options
from builder.cli.progress import Display
from builder.cli.report import say
from builder.reproduce.export import export
from builder.settings import Settings
from builder.util.text import format_size

# A record lacks the tokens of URLs, so their places are given again.
_PLACES = {"find_links", "index_url", "extra_index_url", "package_index", "crate_index"}
_FLAGS = options.FETCHING | _PLACES | {"recipe_dir"}


@click.command(cls=options.SectionedCommand)
@click.argument("path", metavar="RECORD|FOLDER", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="Default: beside it.")
@click.option(
    "--include-untracked",
    is_flag=True,
    help="Also pack a project folder that has files which git does not track.",
)
@options.with_settings(_FLAGS)
def command(path: Path, output: Path | None, include_untracked: bool, settings: Settings) -> None:
    """Pack a RECORD or a wheel FOLDER, with all inputs, for `builder verify` to take offline.

    \b
    Examples:
      builder export wheelhouse/markupsafe-3.0.2-bookworm-armv7l.record.json -o inputs.tar
      builder export wheelhouse
    """
    named = path.resolve() if path.name in ("", "..") else path
    name = named.name.removesuffix(".json").removesuffix(".record") + ".inputs.tar"
    output = output or named.parent
    output = output / name if output.is_dir() else output
    with Display() as display, display.watch(named.name) as emit:
        count = export(path, output, settings, emit, untracked=include_untracked)
    wheels = f"{count} wheel{'s' * (count != 1)}"
    say(f"{wheels}, {format_size(output.stat().st_size)}", label="exported:", colour="green")
    say(str(output), err=False)
