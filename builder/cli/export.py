from pathlib import Path

import click

from builder.cli import options
from builder.cli.progress import Display
from builder.cli.report import say
from builder.pipeline.verify import export
from builder.settings import Settings
from builder.util.text import format_size


@click.command()
@click.argument("record", type=options.PATH)
@click.option(
    "-o", "--output", type=options.PATH, metavar="FILE", help="Default: beside the record."
)
@options.with_settings(options.only("find_links") | options.NETWORK | options.CACHE)
def command(record: Path, output: Path | None, settings: Settings) -> None:
    """Pack a RECORD and all its inputs into one archive, which `builder verify` takes offline.

    \b
    Example:
      builder export wheelhouse/markupsafe-3.0.2-bookworm-armv7l.record.json -o inputs.tar
    """
    name = record.name.removesuffix(".json").removesuffix(".record") + ".inputs.tar"
    output = output or record.parent
    output = output / name if output.is_dir() else output
    with Display() as display, display.watch(record.name) as emit:
        export(record, output, settings, emit)
    say(format_size(output.stat().st_size), label="exported:", colour="green")
    say(str(output), err=False)
