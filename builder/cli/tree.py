import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from builder.cli import options
from builder.cli.report import say
from builder.records.folder import open_wheelhouse
from builder.settings import Settings
from builder.wheelhouse.graph import Branch, requirements_tree, why


@click.command()
@click.argument("path", metavar="FOLDER", type=options.PATH)
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the tree as JSON.")
def command(path: Path, name: str | None, as_json: bool) -> None:
    """Show who requires what in a wheelhouse or its lock. With a NAME, show why that is there.

    \b
    Examples:
      builder tree wheelhouse
      builder tree wheelhouse markupsafe
    """
    house, most = open_wheelhouse(path), Settings().max_members
    branches = [why(house, name, most)] if name else requirements_tree(house, most)
    if as_json:
        click.echo(json.dumps(list(map(asdict, branches))))
        return
    for branch in branches:
        say("\n".join(_lines(branch, inverted=bool(name))), err=False)


def _lines(branch: Branch, *, inverted: bool) -> Iterator[str]:
    remarks = []
    if inverted:
        remarks += [f"requires {branch.requirement}"] if branch.requirement else []
        remarks += ["requested"] if branch.requested else []
    elif branch.requirement not in (None, branch.name):
        remarks.append(f"required as {branch.requirement}")
    remarks += ["see above"] if branch.repeated else []
    text = f"{branch.name} {branch.version or 'is not in the wheelhouse'}"
    yield f"{text} ({'; '.join(remarks)})" if remarks else text
    for below in branch.branches:
        yield from (f"  {line}" for line in _lines(below, inverted=inverted))
