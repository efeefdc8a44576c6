"""Installs a wheelhouse as a board would: with real pip, inside the target, with no network."""

import shutil
from pathlib import Path

import pip

from builder.cache.store import Cache
from builder.environment.venv import PYTHON, Venv
from builder.pipeline.context import open_context
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import Mount
from builder.sandbox.session import run_tool
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.configure import BUILD, VENDOR, VENV
from builder.targets.debian.apt import ESSENTIAL
from builder.targets.definition import load_target


def install_and_run(cache_dir, wheelhouse, apt, pip_arguments, code):
    """The status and output of pip and then `code`, in a root with only Python and `apt`."""
    settings = Settings(cache_dir=cache_dir)
    with (
        Cache(cache_dir) as cache,
        open_context(settings, load_target(DEFAULT_TARGET)) as ctx,
        cache.scratch("board") as folder,
    ):
        root = ctx.preparer.runtime_root(apt)
        Venv(folder / "venv", root, ctx.preparer.roots, settings)
        shutil.copytree(Path(pip.__file__).parent, folder / "tools/pip")
        mounts = [
            Mount(folder / "venv", VENV, writable=True),
            Mount(folder / "tools", VENDOR),
            Mount(wheelhouse.absolute(), BUILD),
        ]
        install = f"PYTHONPATH={VENDOR} {PYTHON} -m pip install --no-compile --no-index"
        script = f'cd {BUILD} && {install} {pip_arguments} && {PYTHON} -c "$0"'
        spec = guest_view(root.path, root.platform, folder, mounts=mounts)
        return run_tool(ctx.preparer.engine, spec, ["sh", "-c", script, code])


def on_the_board(cache_dir, earlier, wheelhouse, commands):
    """The status and output of `commands`, on a board whose venv has the wheels of `earlier`.

    The root has the packages of the `apt install` lines already, so those are not run. The earlier
    wheels are only unpacked, since pip takes a minute under QEMU.
    """
    apt = " ".join(line.split("install ")[1] for line in commands if "apt install" in line)
    script = [f"cd {BUILD}", *(line for line in commands if "apt install" not in line)]
    with (
        open_context(Settings(cache_dir=cache_dir), load_target(DEFAULT_TARGET)) as ctx,
        ctx.cache.scratch("board") as folder,
    ):
        root = ctx.preparer.runtime_root([ESSENTIAL, *sorted(apt.split())])
        shutil.copytree(wheelhouse, folder / "home/wheelhouse")
        packages = folder / f"home/venv/lib/python{root.platform.python_series}/site-packages"
        for wheel in earlier.glob("*.whl"):
            shutil.unpack_archive(wheel, packages, "zip")
        mounts = [Mount(folder / "home", BUILD, writable=True)]
        spec = guest_view(root.path, root.platform, folder, mounts=mounts)
        return run_tool(ctx.preparer.engine, spec, ["sh", "-c", " && ".join(script)])
