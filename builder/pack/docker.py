"""The format `docker`: a build context that needs only a base image, and no network."""

import json
import shlex
import shutil
from pathlib import Path

from builder.errors import UsageError
from builder.events import Emit
from builder.pack import environment
from builder.pack.application import Application, Choices
from builder.pack.tar import is_our_tar, write_tar
from builder.pipeline.context import BuildContext
from builder.records.folder import WheelFolder
from builder.records.wheelhouse import VENV_PACKAGE
from builder.util.text import listed
from builder.util.trees import make_folder, put_file
from builder.wheelhouse.debs import write_debs

CHOICES = frozenset[str]()
is_ours = is_our_tar

_PLATFORMS = {"armhf": "arm/v7", "ppc64el": "ppc64le", "i386": "386"}
# What changes least comes first. Not RUN --mount, which only BuildKit has.
_DOCKERFILE = """\
ARG BASE=debian:{suite}-slim
FROM $BASE
COPY debs /tmp/debs
RUN export DEBIAN_FRONTEND=noninteractive \\
 && test "$(dpkg --print-architecture)" = {architecture} \\
 || {{ echo "This is for --platform {platform}, and BASE is not." >&2; exit 1; }} \\
 && apt-get install --yes --no-install-recommends --with-source /tmp/debs/Packages {packages} \\
 && rm -r /tmp/debs
COPY dependencies {prefix}
COPY application {prefix}
ENV PATH={prefix}/bin:$PATH
LABEL org.opencontainers.image.title={name} org.opencontainers.image.version="{version}"
ENTRYPOINT {command}
"""


def filename(app: Application, choices: Choices) -> str:
    return f"{app.name}-{app.version}-{app.target.name}.docker.tar"


def write(app: Application, choices: Choices, path: Path, ctx: BuildContext, emit: Emit) -> None:
    if app.platform.root_needs_newer_cpu:
        raise UsageError(
            f"--format docker is not for {app.target.name}: Debian's packages need a newer CPU.",
            hint="Use --format deb or --format venv.",
        )
    prefix, own = f"/opt/{app.name}", app.own_members
    command = choices.command or _only_command(app, environment.commands_of(app, ctx))
    layers = {"dependencies": [m for m in app.house.members if m not in own], "application": own}
    with ctx.cache.scratch("pack") as top:
        for name, members in layers.items():
            environment.install(app, members, top / name, prefix, ctx, emit)
        environment.add_bill(app, top / "application")
        words = environment.command_line(command, map(top.joinpath, layers), prefix)
        _add_debs(app, make_folder(top / "debs"), ctx, emit)
        dockerfile = _DOCKERFILE.format(
            suite=app.target.sources[0].suite,
            architecture=app.platform.architecture,
            platform=_platform(app),
            packages=" ".join(app.debian_packages),
            prefix=prefix,
            name=app.name,
            version=app.version,
            command=json.dumps(words),
        )
        put_file(top, "Dockerfile", dockerfile)
        write_tar(top, path)


def next_steps(app: Application, choices: Choices, path: Path) -> list[str]:
    build = ["docker", "build", "--platform", _platform(app), "-t", app.name, "-"]
    return [f"{shlex.join(build)} < {shlex.quote(str(path))}"]


def _platform(app: Application) -> str:
    return f"linux/{_PLATFORMS.get(app.platform.architecture, app.platform.architecture)}"


def _only_command(app: Application, commands: list[str]) -> str:
    names = (app.name, app.project and app.project.name)
    fitting = [each for each in commands if each.lower().replace("_", "-") in names] or commands
    if len(fitting) != 1:
        raise UsageError(
            f"{app.name} has several commands: {listed(commands)}."
            if commands
            else f"{app.name} has no command for the image to run.",
            hint="Name one with --command, which may also be 'python -m MODULE'.",
        )
    return shlex.quote(fitting[0])


def _add_debs(app: Application, folder: Path, ctx: BuildContext, emit: Emit) -> None:
    """Copy the wheelhouse's Debian packages or, if it has none, those of the target's lock."""
    wheel_folder = WheelFolder(app.house.folder)
    if index := wheel_folder.debs_index:
        for path in (index, *wheel_folder.read_debs()):
            shutil.copyfile(path, folder / path.name)
    else:
        write_debs(folder / "Packages", [VENV_PACKAGE, *app.house.apt_dependencies], ctx, emit)
