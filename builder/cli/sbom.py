from pathlib import Path

import click

from builder.cli import options
from builder.sbom.gather import bill_for
from builder.settings import Settings


@click.command()
@click.argument("path", metavar="RECORD|FOLDER", type=options.PATH)
@options.with_settings(options.CACHE)
def command(path: Path, settings: Settings) -> None:
    """Print a CycloneDX bill of materials for a RECORD, a wheel FOLDER or an export of either.

    \b
    Example:
      builder sbom wheelhouse
    """
    click.echo(bill_for(path, settings), nl=False)
