import json
from dataclasses import asdict
from pathlib import Path

import click

from builder.cli import options
from builder.cli.summary import show_changes
from builder.records.folder import open_wheelhouse
from builder.wheelhouse.diff import compare


@click.command()
@click.argument("old", type=options.PATH)
@click.argument("new", type=options.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the differences as JSON.")
def command(old: Path, new: Path, as_json: bool) -> None:
    """Compare two wheelhouses, each given as its folder or its lock.

    Lists versions, wheels with other bytes and the inputs that did that, the board's Debian
    packages, and warnings.

    \b
    Example:
      builder diff old/pylock.toml wheelhouse
    """
    changes = compare(open_wheelhouse(old), open_wheelhouse(new))
    if as_json:
        click.echo(json.dumps(asdict(changes)))
    else:
        show_changes(changes, err=False)
