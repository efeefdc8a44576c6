"""Whole applications under --deps, beside uv, which installs the same set for the host."""

import os
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

from builder.settings import DEFAULT_TARGET
from scripts.scaling import Handler, Server, make_tree

APPLICATION = (
    "flask",
    "requests",
    "rich",
    "gpiozero",
    "paho-mqtt",
    "httpx",
    "typer",
    "apscheduler",
)
OTHER_VERSION = "requests==2.32.5"
LOCK = Path(__file__).with_name("lock.txt")
MANY_LIBRARIES = "PySide6-Essentials"
SIZES = (100, 1000)
# For this target the lock needs one build, of debugpy. All its other wheels are published.
_WIDE = ("--target", "trixie-aarch64")


def small_application(ours, results):
    ours.command("targets", "prepare", DEFAULT_TARGET)
    _time_uv("application", APPLICATION, ours, results)
    _time_runs("application", APPLICATION, ours, results, changed=[*APPLICATION, OTHER_VERSION])


def large_lock(ours, results):
    ours.command("targets", "prepare", _WIDE[1])
    _time_uv("lock", ("-r", LOCK), ours, results)
    # One of JupyterLab's commands needs JupyterHub, which it does not require.
    _time_runs("lock", ("-r", LOCK, *_WIDE, "--accept", "import"), ours, results)


def many_libraries(ours, results):
    """A dry run for a wheel that links to some thirty of Debian's libraries."""
    ours.command("targets", "prepare", _WIDE[1])
    with ours.without_downloads() as fresh, results.cpu_timing("libraries", "builder"):
        fresh.command("run", "--deps", "--dry-run", *_WIDE, MANY_LIBRARIES)
    with results.cpu_timing("libraries", "uv"):
        _uv_install(ours, "--dry-run", "--no-cache", MANY_LIBRARIES)


def many_packages(ours, results):
    """Dry runs of made-up trees on loopback, at two sizes."""
    ours.command("targets", "prepare", DEFAULT_TARGET)
    for size in SIZES:
        with (
            tempfile.TemporaryDirectory() as folder,
            Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server,
            ours.without_downloads() as fresh,
        ):
            make_tree(Path(folder), size)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            index = ("--index-url", f"http://127.0.0.1:{server.server_port}")
            with results.cpu_timing(f"{size} packages", "builder"):
                fresh.command("run", "--deps", "--dry-run", "--isolated", *index, "p0")
            with results.cpu_timing(f"{size} packages", "uv"):
                _uv_install(ours, "--dry-run", "--no-cache", "--no-config", *index, "p0")
            server.shutdown()


def _time_runs(subject, wanted, ours, results, changed=None):
    """Time a first run with only the target prepared, a second, and one with `changed` instead."""
    runs = {"first": wanted, "unchanged": wanted} | ({"changed": changed} if changed else {})
    with ours.without_downloads() as fresh, tempfile.TemporaryDirectory(dir=ours.folder) as wheels:
        for name, arguments in runs.items():
            with results.timing(subject, name):
                fresh.command("run", "--deps", "-w", wheels, *arguments)


def _time_uv(subject, wanted, ours, results):
    _uv_install(ours, *wanted)  # So that its cache is warm.
    with results.timing(subject, "uv"):
        _uv_install(ours, "--refresh", *wanted)


def _uv_install(ours, *arguments):
    """Install into a new folder, which goes with the benchmark's own."""
    uv, folder = Path(sys.executable).with_name("uv"), tempfile.mkdtemp(dir=ours.folder)
    command = [uv, "pip", "install", "--quiet", "--python", sys.executable, "--target", folder]
    variables = os.environ | {"UV_CACHE_DIR": str(ours.folder / "uv-cache")}
    subprocess.run([*command, *arguments], env=variables, check=True)


PARTS = {
    "application": small_application,
    "lock": large_lock,
    "libraries": many_libraries,
    "packages": many_packages,
}
