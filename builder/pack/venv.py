"""The format `venv`: the environment as a tar file, for a board where one is not root."""

import re
import shlex
from pathlib import Path, PurePosixPath

from builder.errors import UsageError
from builder.events import Emit
from builder.pack import environment
from builder.pack.application import Application, Choices
from builder.pack.tar import is_our_tar, write_tar
from builder.pipeline.context import BuildContext

CHOICES = frozenset({"prefix"})
is_ours = is_our_tar


def filename(app: Application, choices: Choices) -> str:
    return f"{app.name}-{app.version}-{app.target.name}.tar.gz"


def write(app: Application, choices: Choices, path: Path, ctx: BuildContext, emit: Emit) -> None:
    prefix = _prefix(app, choices)
    with ctx.cache.scratch("pack") as top:
        folder = top / prefix.name
        environment.install(app, app.house.members, folder, str(prefix), ctx, emit)
        environment.add_bill(app, folder)
        if choices.command:
            environment.add_command(app.name, choices.command, folder, str(prefix))
        write_tar(top, path)


def next_steps(app: Application, choices: Choices, path: Path) -> list[str]:
    unpack = ["tar", "-xf", f"./{path.name}", "-C", str(_prefix(app, choices).parent)]
    return [shlex.join(["sudo", "apt", "install", *app.debian_packages]), shlex.join(unpack)]


def _prefix(app: Application, choices: Choices) -> PurePosixPath:
    prefix = PurePosixPath(choices.prefix or f"/opt/{app.name}")
    # The first line of a script cannot quote the path of its Python.
    if ".." in prefix.parts or not re.fullmatch(r"(/[\w.+@-]+)+", str(prefix)):
        raise UsageError(
            f"--prefix: {choices.prefix!r:.200} is not a full path without spaces or quotes.",
            hint=f"Name the folder as the board will have it, such as /home/pi/{app.name}.",
        )
    return prefix
