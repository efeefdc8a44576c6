"""Awkward projects give the files that real pip gives in the same root."""

import shutil
import zipfile
from pathlib import Path

import pip
import pytest

from builder.environment.venv import PYTHON, Venv
from builder.events import ignore
from builder.pipeline.context import open_context
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import Mount
from builder.sandbox.session import run_tool
from builder.settings import Settings
from builder.targets.configure import BUILD, VENDOR, VENV
from tests.support.dists import make_sdist
from tests.support.projects import c_module, tiny_project
from tests.support.real import real_file

ON_IMPORT = """
import atexit, multiprocessing, tempfile, threading, queue, colorsys

# Written by one hook, never closed, and read by the next.
EARLIER = open("hooks.txt").read() if os.path.exists("hooks.txt") else ""
KEPT_OPEN = open("hooks.txt", "a")
KEPT_OPEN.write("unflushed;")
atexit.register(KEPT_OPEN.write, "at exit;")

PID, FOLDER, REQUESTS = os.getpid(), tempfile.mkdtemp(), queue.Queue()
# With a function of this module, the thread would keep Python from ever closing KEPT_OPEN.
ANSWERS = map(threading.Event.set, iter(REQUESTS.get, None))
threading.Thread(target=list, args=[ANSWERS], daemon=True).start()

def temporary_name(barrier, names):
    barrier.wait()
    names.put(tempfile.mktemp())
"""
IN_THE_HOOK = """
    REQUESTS.put(answered := threading.Event())
    barrier, names = multiprocessing.Barrier(3), multiprocessing.Queue()
    for _ in range(3):
        multiprocessing.Process(target=temporary_name, args=(barrier, names)).start()
    files["earlier"] = EARLIER
    files["own module"] = getattr(colorsys, "OWN", "the standard one")
    files["state"] = repr([answered.wait(60), PID == os.getpid(), os.listdir(FOLDER)])
    files["names"] = repr(len({names.get() for _ in range(3)}))
"""
ONE_AFTER_THE_OTHER = """
import os
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class InOrder(build_ext):
    def build_extension(self, extension):
        super().build_extension(extension)
        built = os.path.exists(self.get_ext_fullpath("_first"))
        open("first.h", "w").write(f"#define FIRST {int(built)}")

modules = [Extension(n, [n + ".c"], extra_compile_args=["-g0"]) for n in ("_first", "_second")]
setup(name="awkward", version="1.0", ext_modules=modules, cmdclass={"build_ext": InOrder})
"""
PROJECTS = {
    "state": tiny_project(
        "awkward", "1.0", build=IN_THE_HOOK, more=ON_IMPORT, files={"colorsys.py": "OWN = 'own'"}
    ),
    "extensions": {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools"]',
        "setup.py": ONE_AFTER_THE_OTHER,
        "_first.c": c_module("_first"),
        "_second.c": c_module("_second", includes='#include "first.h"', expression="FIRST"),
    },
}


def files_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = (name for name in archive.namelist() if not name.endswith("/RECORD"))
        return {name: archive.read(name) for name in names}


def built_by_pip(cache_dir, sdist, tools):
    """Run `pip wheel` in the build root, with every program emulated."""
    settings = Settings(cache_dir=cache_dir, emulate_all=True)
    with open_context(settings) as ctx, ctx.cache.scratch("pip") as folder:
        root = ctx.preparer.build_root([], ignore).root
        Venv(folder / "venv", root, ctx.preparer.roots, settings)
        shutil.copytree(Path(pip.__file__).parent, tools / "pip")
        mounts = [Mount(folder / "venv", VENV), Mount(tools, VENDOR)]
        mounts.append(Mount(sdist.parent, BUILD, writable=True))
        spec = guest_view(
            root.path, root.platform, folder, mounts=mounts, environment={"PYTHONPATH": VENDOR}
        )
        flags = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "-w", BUILD]
        command = [PYTHON, "-m", "pip", "wheel", *flags, f"{BUILD}/{sdist.name}"]
        status, output = run_tool(ctx.preparer.engine, spec, command)
    assert status == 0, output
    return next(sdist.parent.glob("*.whl"))


@pytest.mark.parametrize("name", PROJECTS)
def test_the_wheel_has_the_files_that_pips_has(cli, index, warm_cache, tmp_path, name):
    setuptools = real_file(warm_cache, "setuptools==75.6.0", tmp_path)
    index.add(setuptools)
    with zipfile.ZipFile(setuptools) as archive:
        archive.extractall(tmp_path / "tools")
    sdist = make_sdist(tmp_path / "source", "awkward", "1.0", PROJECTS[name])

    ours = files_of(cli.run(sdist).wheel)
    pips = files_of(built_by_pip(warm_cache, sdist, tmp_path / "tools"))

    if name == "state":
        # pip asks for the backend's requirements only where it would install them.
        assert ours.pop("earlier") == pips.pop("earlier") * 2 == b"unflushed;at exit;" * 2
        assert (ours["names"], ours["state"]) == (b"3", b"[True, True, []]")
    assert ours == pips
