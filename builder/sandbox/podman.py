"""The Podman engine, as root or rootless. It keeps no image, and registers nothing on the host."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox.container import ContainerEngine, Launch, comma_separated
from builder.sandbox.emulation import Emulator, emulator_for, explain_namespaces
from builder.sandbox.protocol import USER_ID, SandboxSpec
from builder.util.trees import make_folder, put_file

_NOBODY = 65534
# Podman's own additions, from its defaults and from containers.conf.
_NO_EXTRAS = (
    *("--read-only-tmpfs=false", "--unsetenv-all", "--http-proxy=false", "--env-host=false"),
    *("--passwd=false", "--no-hosts", "--systemd=false", "--init=false", "--umask=0022"),
    *("--pid=private", "--uts=private"),
    # Ctrl-P would be held back, in case Ctrl-Q follows.
    "--detach-keys=",
)
# Runs in the container's new namespaces, as their root, while the host's files are still in view.
# The handler lasts as long as its mount, which a second one hides. runc starts a hook in the
# container's root, and crun says where that is.
_REGISTER = r"""
cd "$(sed -n 's/.*"root": *"\([^"]*\)".*/\1/p')" && place=proc/sys/fs/binfmt_misc &&
mount -n -t binfmt_misc none $place && printf %s "$0" >$place/register &&
mount -n -t tmpfs -o ro none $place
"""


class Podman(ContainerEngine):
    name = "podman"
    package = "podman uidmap runc"

    def __init__(
        self, platform: Platform, cache_dir: Path, own_qemu: Emulator | None = None
    ) -> None:
        """Raise BuildFailure, with the way out, unless a trial container runs."""
        super().__init__()
        self._emulator = own_qemu or emulator_for(platform)
        # A host's mounts.conf, such as Fedora's, would add its secrets to every container.
        self._flags = ["--log-level=error", f"--default-mounts-file={os.devnull}"]
        complaint = self._trial(platform, cache_dir)
        if complaint is not None and shutil.which("runc"):
            # crun refuses hybrid cgroups, and systemd's manager needs a login session.
            self._flags += ["--runtime=runc", "--cgroup-manager=cgroupfs"]
            complaint = self._trial(platform, cache_dir)
        if complaint is not None:
            raise _explain(complaint)

    def _run_command(self, spec: SandboxSpec, launch: Launch) -> list[str]:
        hooks = make_folder(launch.skeleton.with_name("hooks"))
        if self._emulator and self._emulator.rule:
            put_file(hooks, "binfmt.json", _registration_hook(self._emulator.rule))
        # The guest is the user who runs us, who is 0 in a rootless Podman too. The runtime needs
        # a root of its own to set the container up.
        spare = 1 if os.geteuid() else _NOBODY
        ranges = (f"0:{spare}:1", f"{USER_ID}:0:1")
        ids = [f"--{kind}map={each}" for kind in ("uid", "gid") for each in ranges]
        return [
            *(self.name, *self._flags, f"--hooks-dir={comma_separated([str(hooks)])}"),
            *("run", "--read-only", *launch.options, *_NO_EXTRAS, *_no_process_limit()),
            *(f"--env={name}={value}" for name, value in launch.variables.items()),
            *(*ids, f"--user={USER_ID}:{USER_ID}", "--rootfs", str(launch.skeleton)),
        ]


def _no_process_limit() -> list[str]:
    """Rootless on cgroups v1 there is none to lift, and Podman would say so in the build's log."""
    has_one = os.geteuid() == 0 or os.path.exists("/sys/fs/cgroup/cgroup.controllers")
    return ["--pids-limit=-1"] if has_one else []


def _registration_hook(rule: str) -> str:
    # Without --no-new-privs, the set-uid `mount` would become the guest's user.
    command = ["setpriv", "--no-new-privs", "sh", "-c", _REGISTER, rule]
    hook = {"path": "/usr/bin/env", "args": ["env", *command], "env": [f"PATH={os.defpath}"]}
    when = {"when": {"always": True}, "stages": ["createContainer"]}
    return json.dumps({"version": "1.0.0", "hook": hook, **when})


def _explain(lines: Sequence[str]) -> BuildFailure:
    text = "\n".join(lines)
    if "newuidmap" in text and not shutil.which("newuidmap"):
        hint = "Run `sudo apt install uidmap`."
    elif failure := explain_namespaces(lines):
        return failure
    elif os.geteuid() and any(word in text for word in ("subuid", "uid_map", "mapping", "UIDs")):
        ranges = "--add-subuids 200000-265535 --add-subgids 200000-265535"
        hint = f"Run `sudo usermod {ranges} $USER`, then `podman system migrate`."
    else:
        hint = "Run `podman info` to see what it lacks, or try another --engine."
    return BuildFailure(Cause.HOST, "Podman cannot run a container here.", hint=hint, lines=lines)
