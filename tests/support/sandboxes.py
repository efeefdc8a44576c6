"""Sandboxes without a build around them, and machines that lack things."""

import os
import platform
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from builder.sandbox.emulation import BINFMT, host_architecture
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import Command, Limits, Mount
from builder.sandbox.session import open_sandbox

# A command prefix. A user namespace that mounts binfmt_misc has none of the host's handlers.
HIDING_HANDLERS = [
    *(shutil.which("unshare"), "--map-root-user", "--mount"),
    *("/bin/sh", "-c", f'{shutil.which("mount")} -t binfmt_misc none {BINFMT} && exec "$@"', "sh"),
]

AMPLE = Limits(seconds=300, memory=4 * 10**9, processes=500, disk=10**9, output=10**8)

# The machine itself as a target, for engines that cannot emulate here.
HOST_TARGET = f"""
packages = []
host_speed = false
sources = [{{ suite = "stable" }}]

[platform]
machine = "{os.uname().machine}"
architecture = "{host_architecture()}"
triplet = "{sys.implementation._multiarch}"
python = "{platform.python_version()}"
glibc = "{platform.libc_ver()[1]}"
cpu = "max"
"""


@cache
def _docker_answers():
    if not shutil.which("docker"):
        return False
    return not subprocess.run(["docker", "version"], capture_output=True).returncode


def require_engine(name):
    """Skip a test whose engine this machine lacks. `scripts/setup` installs all but Docker."""
    if name == "docker" and not _docker_answers():
        pytest.skip("no Docker daemon answers")
    if not (shutil.which(name) or os.environ.get("CI")):
        pytest.skip(f"{name} is not installed")


def containers_using(engine, folder):
    """The containers, running or not, that have something below `folder` mounted."""
    names = subprocess.check_output([engine, "ps", "-aq", "--filter=name=builder-"]).split()
    inspect = [engine, "inspect", "--format={{.Name}} {{json .Mounts}}", *names]
    lines = subprocess.run(inspect, capture_output=True, text=True).stdout.splitlines()
    return [line.split()[0] for line in lines if str(folder) in line]


class Box:
    """An open sandbox with a writable /build and a read-only /venv."""

    def __init__(self, sandbox, folder):
        self.sandbox = sandbox
        self.build = folder / "build"
        self.venv = folder / "venv"

    def run(self, *argv, **options):
        lines = []
        return self.sandbox.run(Command(argv, **options), lines.extend), lines

    def sh(self, script):
        status, lines = self.run("sh", "-c", script)
        assert status == 0, lines
        return lines


def view(root, platform, folder, **options):
    for name in ("build", "venv"):
        (folder / name).mkdir(parents=True)
    mounts = [Mount(folder / "build", "/build", writable=True), Mount(folder / "venv", "/venv")]
    return guest_view(root, platform, folder, mounts=mounts, **options)


@contextmanager
def open_box(engine, root, platform, folder, *, network=False, cancel=None, **limits):
    spec = view(root, platform, folder, network=network)
    with open_sandbox(engine, spec, replace(AMPLE, **limits), cancel=cancel) as sandbox:
        yield Box(sandbox, folder)


def unique_sleep():
    """A command that `is_running` can tell from all others."""
    return f"sleep 600.{int.from_bytes(os.urandom(6))}"


def _process_of(command):
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if file.read_bytes().endswith(command.replace(" ", "\0").encode() + b"\0"):
                return file.parent
        except OSError:
            continue
    return None


def is_running(command):
    return _process_of(command) is not None


def sandbox_of(command):
    """Wait until a command runs, and return the name of its container."""
    process = eventually(lambda: _process_of(command))
    return re.search(r"builder-[0-9a-f]{24}", (process / "mountinfo").read_text())[0]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def path_with(folder, *real, **scripts):
    """A PATH with only the `real` programs, and stand-ins that are shell scripts."""
    folder.mkdir(exist_ok=True)
    for name in real:
        if program := shutil.which(name, path=f"{os.defpath}:/usr/sbin"):
            (folder / name).symlink_to(program)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\nPATH={os.defpath}:/usr/sbin\n{script}\n")
        (folder / name).chmod(0o755)
    return str(folder)
