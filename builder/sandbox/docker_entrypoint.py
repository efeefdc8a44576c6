"""The first commands in a Docker container, which undo what Docker offers no option against.

They remove `/.dockerenv`, make the top folders unwritable, give the guest its usual ids, and leave
it only our variables. They are the host's own programs, since QEMU cannot make a user namespace.
"""

import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.sandbox.emulation import missing_program
from builder.sandbox.protocol import USER_ID, Mount
from builder.util.trees import make_folder

CAPABILITIES = ("CHOWN", "SETFCAP", "SETGID", "SETPCAP", "SETUID")
"""What these commands need. None is left when the guest starts."""
UNUSED_ID = 65533
"""Owns what the guest must not write to. Debian reserves it, and rootless Docker can map it."""

_PLACE = "/dev/.entrypoint"
_PACKAGES = {
    "sh": "dash",
    **dict.fromkeys(("chown", "env", "rm"), "coreutils"),
    **dict.fromkeys(("setpriv", "unshare"), "util-linux"),
}


class Entrypoint:
    def __init__(self) -> None:
        """Find the programs and their libraries."""
        programs = {name: _find(name, package) for name, package in _PACKAGES.items()}
        listing = subprocess.run(
            [_find("ldd", "libc-bin"), *programs.values()], capture_output=True, text=True
        ).stdout
        libraries = re.findall(r"(/\S+) \(0x", listing)
        self._files = programs | {Path(library).name: library for library in libraries}
        self._loader = next((name for name in self._files if name.startswith("ld-")), "")
        if not self._loader:
            message = f"ldd does not name the loader of {programs['sh']}."
            raise BuildFailure(Cause.HOST, message, hint="Try another --engine.")

    def mount(self, folder: Path) -> Mount:
        """Copy them into `folder`. A daemon from a snap does not see the host's /usr."""
        make_folder(folder)
        for name, source in self._files.items():
            shutil.copyfile(source, folder / name).chmod(0o755)
        return Mount(folder, _PLACE)

    def command(
        self, ids: tuple[int, int], variables: Mapping[str, str], *, map_ids: bool
    ) -> list[str]:
        """Return what goes before the guest's arguments. `ids` are those that own our files."""
        user, group = ids
        prepare = [
            self._run("rm", "-f", "/.dockerenv"),
            self._run("chown", f"{UNUSED_ID}:{UNUSED_ID}", "/", "/dev"),
        ]
        script = " && ".join([*map(shlex.join, prepare), 'exec "$@"'])
        become_owner = self._run("setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups")
        usual_ids = (f"--map-user={USER_ID}", f"--map-group={USER_ID}")
        enter_namespace = self._run("unshare", *usual_ids, "--keep-caps") + self._run("setpriv")
        return [
            *self._run("sh", "-c", script, "sh"),
            *become_owner,
            *(enter_namespace if map_ids else ()),
            *("--bounding-set=-all", "--inh-caps=-all"),
            *self._run("env", "-i", "--"),
            *(f"{name}={value}" for name, value in variables.items()),
        ]

    def _run(self, program: str, *arguments: str) -> list[str]:
        loader = [f"{_PLACE}/{self._loader}", "--library-path", _PLACE]
        return [*loader, f"{_PLACE}/{program}", *arguments]


def _find(program: str, package: str) -> str:
    if not (path := shutil.which(program)):
        raise missing_program(program, package)
    return path
