"""The Docker engine. Its daemon must run on this machine, and uses the host's binfmt handlers."""

import hashlib
import io
import os
import tarfile
from collections.abc import Sequence
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox.container import ContainerEngine
from builder.sandbox.emulation import INSTALL_HANDLER
from builder.sandbox.protocol import USER_ID, Mount, SandboxSpec
from builder.util.trees import put_file

_IMAGE = "localhost/builder-skeleton"
# The client fills these from ~/.docker/config.json, passwords and all, unless they are given.
_PROXIES = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all", "no")]
# Docker cannot do without such keys, and its own hold back a shell's Ctrl-P.
_DETACH_KEYS = "--detach-keys=ctrl-^,ctrl-^,ctrl-^"


class Docker(ContainerEngine):
    name = "docker"
    package = "docker.io"

    def __init__(self, platform: Platform) -> None:
        """Raises BuildFailure, with the way out, unless a trial container runs."""
        super().__init__(platform)
        if self._emulator and self._emulator.rule:
            message = "Docker needs a binfmt handler for QEMU on the host, and there is none."
            raise BuildFailure(Cause.HOST, message, hint=INSTALL_HANDLER)
        status, lines = self._ask("info", "--format={{json .SecurityOptions}}")
        if status:
            raise _unreachable(lines)
        # Docker maps no ids for a single container, so the guest needs those that own our files.
        rootless = any("name=rootless" in line for line in lines)
        self._ids = (0, 0) if rootless else (os.geteuid(), os.getegid())
        self._images: set[str] = set()
        if (complaint := self._trial(platform)) is not None:
            raise BuildFailure(
                Cause.HOST,
                "Docker cannot run a container on this machine's files.",
                hint="Use a daemon on this machine, without userns-remap, or another --engine.",
                lines=complaint,
            )

    def _run_command(self, spec: SandboxSpec, skeleton: Path, options: list[str]) -> list[str]:
        user, group = self._ids
        own = [f"--user={user}:{group}", f"--pids-limit={spec.most_processes or -1}"]
        proxies = (*_PROXIES, *map(str.upper, _PROXIES))
        own += (f"--env={name}=" for name in proxies if name not in spec.environment)
        own += ("--init=false", _DETACH_KEYS)
        return [self.name, "run", *options, *own, self._image(skeleton)]

    def _own_mounts(self, spec: SandboxSpec, folder: Path) -> list[Mount]:
        """Account files in which the guest's ids have their usual name."""
        user, group = self._ids
        changes = {
            "passwd": (f":{USER_ID}:{USER_ID}:", f":{user}:{group}:"),
            "group": (f":{USER_ID}:", f":{group}:"),
        }
        mounts = []
        for name, (fixed, real) in changes.items():
            if fixed != real and (file := spec.root / "etc" / name).is_file():
                # Of two entries with one id, the first counts.
                lines = sorted(file.read_text().splitlines(True), key=lambda it: fixed not in it)
                copy = put_file(folder, name, "".join(lines).replace(fixed, real))
                mounts.append(Mount(copy, f"/etc/{name}"))
        return mounts

    def _image(self, skeleton: Path) -> str:
        archive = _archive(skeleton)
        image = f"{_IMAGE}:{hashlib.sha256(archive).hexdigest()[:16]}"
        if image not in self._images and self._ask("image", "inspect", image)[0]:
            status, lines = self._ask("import", "-", image, data=archive)
            if status:
                raise _unreachable(lines)
        self._images.add(image)
        return image


def _archive(folder: Path) -> bytes:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mtime = member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.add(folder, ".", filter=anonymous)
    return data.getvalue()


def _unreachable(lines: Sequence[str]) -> BuildFailure:
    if any("permission denied" in line.lower() for line in lines):
        hint = "Run `sudo usermod -aG docker $USER`, then log in again."
    else:
        hint = "Run `sudo systemctl start docker`."
    return BuildFailure(Cause.HOST, "Docker's daemon cannot be used.", hint=hint, lines=lines[-5:])
