"""The Docker engine. Its daemon must run on this machine, and uses the host's binfmt handlers."""

import hashlib
import io
import os
import tarfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox.container import ContainerEngine, Launch
from builder.sandbox.docker_entrypoint import CAPABILITIES, UNUSED_ID, Entrypoint
from builder.sandbox.emulation import BINFMT, INSTALL_HANDLER, Emulator, emulator_for, kernel_runs
from builder.sandbox.processes import MARK
from builder.sandbox.protocol import USER_ID, Mount, SandboxSpec
from builder.util.text import without_credentials
from builder.util.trees import put_file

_IMAGE = "localhost/builder-skeleton"
# The client fills these from ~/.docker/config.json, passwords and all, unless they are given.
_PROXIES = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all", "no")]
_OPTIONS = (
    *("--user=0:0", "--init=false", *(f"--cap-add={name}" for name in CAPABILITIES)),
    *(f"--env={name}=" for name in (*_PROXIES, *map(str.upper, _PROXIES))),
    # Docker cannot do without such keys, and its own hold back a shell's Ctrl-P.
    "--detach-keys=ctrl-^,ctrl-^,ctrl-^",
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_USE_LOCAL_DAEMON = "Run `unset DOCKER_HOST DOCKER_CONTEXT; docker context use default`."


class Docker(ContainerEngine):
    name = "docker"
    package = "docker.io"

    def __init__(self, platform: Platform, cache_dir: Path) -> None:
        """Raise BuildFailure, with the way out, unless a trial container runs."""
        super().__init__()
        self._require_daemon()
        self._emulator = _hosts_emulator(platform)
        self._entrypoint = Entrypoint()
        self._images: set[str] = set()
        _, security = self._ask("info", "--format={{json .SecurityOptions}}")
        rootless = any("name=rootless" in line for line in security)
        self._ids = (0, 0) if rootless else (os.geteuid(), os.getegid())
        self._map_ids = self._ids != (USER_ID, USER_ID)
        complaint = self._trial(platform, cache_dir)
        if complaint is not None and self._map_ids:
            self._map_ids = False  # The kernel may allow no user namespace at all.
            complaint = self._trial(platform, cache_dir)
        if complaint is not None:
            raise _explain_trial(complaint, security)

    def _require_daemon(self) -> None:
        address = os.environ.get("DOCKER_HOST") or self._address_of_context()
        url = urlsplit(address)
        if url.scheme in ("ssh", "tcp") and url.hostname not in _LOOPBACK:
            raise BuildFailure(
                Cause.HOST,
                f"Docker's daemon is remote ({without_credentials(address)}), "
                "and a build needs this machine's files.",
                hint=f"{_USE_LOCAL_DAEMON} Or run builder on that machine.",
            )
        # `info` would do, but Docker 20.10 hides its reason behind an error of the template.
        status, lines = self._ask("version", "--format={{.Client.Version}}")
        if status:
            raise _unreachable(address, lines[-1:])

    def _address_of_context(self) -> str:
        status, lines = self._ask("context", "inspect", "--format={{.Endpoints.docker.Host}}")
        if status or not lines:
            message = "Docker cannot say which daemon it uses."
            raise BuildFailure(Cause.HOST, message, hint=_USE_LOCAL_DAEMON, lines=lines[-5:])
        return lines[-1]

    def _run_command(self, spec: SandboxSpec, launch: Launch) -> list[str]:
        return [
            *(self.name, "run", *launch.options, *_OPTIONS),
            # The guest's other variables, such as LD_PRELOAD, must not reach the entry point.
            f"--env={MARK}={launch.variables[MARK]}",
            f"--pids-limit={spec.most_processes or -1}",
            self._image(launch.skeleton),
            *self._entrypoint.command(self._ids, launch.variables, map_ids=self._map_ids),
        ]

    def _own_mounts(self, spec: SandboxSpec, folder: Path) -> list[Mount]:
        accounts = [] if self._map_ids else _account_files(spec.root, folder, *self._ids)
        return [self._entrypoint.mount(folder / "entrypoint"), *accounts]

    def _image(self, skeleton: Path) -> str:
        archive = _archive(skeleton)
        image = f"{_IMAGE}:{hashlib.sha256(archive).hexdigest()[:16]}"
        if image not in self._images and self._ask("image", "inspect", image)[0]:
            status, lines = self._ask("import", "-", image, data=archive)
            if status:
                message, hint = "Docker cannot import an image.", "Run `docker info` to see why."
                raise BuildFailure(Cause.HOST, message, hint=hint, lines=lines[-5:])
        self._images.add(image)
        return image


def _hosts_emulator(platform: Platform) -> Emulator | None:
    """Return what runs the platform's code in a container, where we can register no handler."""
    try:
        emulator = emulator_for(platform)
        if not (emulator and emulator.rule):
            return emulator
        lines: Sequence[str] = ()
    except BuildFailure as failure:
        lines = [failure.message]
    if not (BINFMT / "status").exists() and kernel_runs(platform):
        return Emulator(None, None)  # In a container, the host's handlers work but are not listed.
    message = f"Docker needs the host's binfmt handler for {platform.machine}, and there is none."
    raise BuildFailure(Cause.HOST, message, hint=INSTALL_HANDLER, lines=lines)


def _account_files(root: Path, folder: Path, user: int, group: int) -> list[Mount]:
    """Make account files in which these ids have the guest's usual name."""
    changes = {
        "passwd": (f":{USER_ID}:{USER_ID}:", f":{user}:{group}:"),
        "group": (f":{USER_ID}:", f":{group}:"),
    }
    mounts = []
    for name, (fixed, real) in changes.items():
        if fixed != real and (file := root / "etc" / name).is_file():
            # Of two entries with one id, the first counts.
            lines = sorted(file.read_text().splitlines(True), key=lambda it: fixed not in it)
            copy = put_file(folder, name, "".join(lines).replace(fixed, real))
            mounts.append(Mount(copy, f"/etc/{name}"))
    return mounts


def _archive(folder: Path) -> bytes:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mtime = 0
        member.uid = member.gid = UNUSED_ID
        member.uname = member.gname = ""
        return member

    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.add(folder, ".", filter=anonymous)
    return data.getvalue()


def _unreachable(address: str, lines: Sequence[str]) -> BuildFailure:
    if any("permission denied" in line.lower() for line in lines):
        message = f"You have no right to Docker's socket, {address}."
        hint = "Run `sudo usermod -aG docker $USER`, then log in again."
    else:
        message = f"No Docker daemon answers at {without_credentials(address)}."
        hint = "Run `sudo systemctl start docker`."
        if "/run/user/" in address:
            hint = "Run `systemctl --user start docker`."
        elif not address.endswith("/run/docker.sock"):
            hint = f"{_USE_LOCAL_DAEMON} If that daemon is stopped too: {hint}"
    return BuildFailure(Cause.HOST, message, hint=hint, lines=lines)


def _explain_trial(lines: Sequence[str], security: Sequence[str]) -> BuildFailure:
    if any("name=userns" in line for line in security):
        message = "Docker's daemon remaps users, so that a build could not write to the cache."
        hint = "Take `userns-remap` out of /etc/docker/daemon.json, or try another --engine."
    elif any("source path does not exist" in line for line in lines):
        message = "Docker's daemon does not see the cache, or builder's own files."
        hint = (
            "A daemon from a snap sees only your home folder: keep both there, as with "
            f"`export BUILDER_CACHE_DIR=~/builder-cache`. For one in a VM: {_USE_LOCAL_DAEMON}"
        )
    else:
        message = "Docker cannot run a container here."
        hint = "Run `docker info` to see what it lacks, or try another --engine."
    return BuildFailure(Cause.HOST, message, hint=hint, lines=lines)
