"""A build's virtual environment. The host fills it, and the guest can only read it."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from builder.cache.store import digest
from builder.cache.unpack import EARLIEST
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Installed, Installing, ScriptsInstalled
from builder.records.model import BuildRequirement, Record
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.targets.configure import VENV
from builder.targets.roots import Root, Roots
from builder.util.files import walk
from builder.util.trees import link_tree, make_folder, put_file
from builder.wheels.archive import open_wheel

PYTHON = f"{VENV}/bin/python"
# Raise this when the same wheel would give another tree.
_LAYOUT = 1


@dataclass(frozen=True)
class PinnedWheel:
    """A wheel in the cache, and what a record says of it."""

    pin: BuildRequirement
    wheel: Path

    @classmethod
    def of(
        cls, name: str, version: object, filename: str, cached: Path, record: Record | None = None
    ) -> Self:
        pin = BuildRequirement(
            name=name,
            version=str(version),
            sha256=cached.name,
            filename=filename,
            url=None,
            record=record,
        )
        return cls(pin, cached)


class Venv:
    """A virtual environment in `folder`, which is to be used at `prefix`."""

    def __init__(
        self,
        folder: Path,
        root: Root,
        roots: Roots,
        settings: Settings,
        prefix: str = VENV,
        *,
        sees_system: bool = False,
    ) -> None:
        """With `sees_system`, Debian's modules can be imported too, after its own."""
        self.folder = folder
        self._prefix = prefix
        self._root = root
        self._roots = roots
        self._settings = settings
        python = root.python.name
        self._site_packages = f"lib/{python}/site-packages"
        make_folder(folder / self._site_packages)
        make_folder(folder / "bin")
        for name in {"python", "python3", f"python{root.platform.python_series}", python}:
            (folder / "bin" / name).symlink_to(root.python.path)
        configuration = "home = {}/bin\ninclude-system-site-packages = {}\nversion = {}\n"
        values = root.platform.python_prefix, str(sees_system).lower(), root.platform.python
        put_file(folder, "pyvenv.cfg", configuration.format(*values))

    def install(self, wheels: Sequence[PinnedWheel], emit: Emit) -> None:
        if not wheels:
            return
        emit(Installing(tuple(wheel.pin.name for wheel in wheels)))
        with ThreadPoolExecutor(self._settings.job_count) as pool:
            for tree in pool.map(self._installed, wheels):
                files = link_tree(tree, self.folder)
                scripts = tuple(name[len("/bin/") :] for name in files if name.startswith("/bin/"))
                if not self._roots.engine.isolated:
                    self._repoint(scripts)
                emit(ScriptsInstalled(f"{VENV}/bin", scripts))
        emit(Installed(tuple((wheel.pin.name, wheel.pin.version) for wheel in wheels)))

    def _repoint(self, scripts: Sequence[str]) -> None:
        """Point scripts at the real folder, since without a sandbox it is not at VENV."""
        for name in scripts:
            old, text = f"#!{PYTHON}".encode(), (self.folder / "bin" / name).read_bytes()
            if text.startswith(old):
                new = os.fsencode(f"#!{self.folder}/bin/python")
                put_file(self.folder, f"bin/{name}", new + text.removeprefix(old), 0o755)

    def _installed(self, wheel: PinnedWheel) -> Path:
        """Return a tree with one wheel installed and compiled, made once for all builds."""

        def make(folder: Path) -> None:
            self._unpack(wheel, folder)
            modules = make_folder(folder / self._site_packages)
            with self._roots.cache.scratch("bytecode") as bytecode:
                installed_at = f"{self._prefix}/{self._site_packages}"
                limits = limits_for(self._settings)
                self._roots.compile_bytecode(self._root, modules, installed_at, bytecode, limits)
                link_tree(bytecode, modules)
            for entry in walk(folder):
                executable = entry.is_dir() or entry.stat().st_mode & 0o111
                os.chmod(entry.path, 0o755 if executable else 0o644)
                os.utime(entry.path, (EARLIEST, EARLIEST))

        key = digest(_LAYOUT, wheel.pin.sha256, self._site_packages, self._prefix)
        return self._roots.cache.tree("installed", key, make)

    def _unpack(self, wheel: PinnedWheel, folder: Path) -> None:
        from builder.wheels.install import install_wheel

        with open_wheel(wheel.wheel, wheel.pin.filename, self._settings) as checked:
            headers = f"include/site/python{self._root.platform.python_series}/{checked.name}"
        places = {"purelib": self._site_packages, "platlib": self._site_packages}
        places |= {"scripts": "bin", "headers": headers, "data": ""}
        scheme = {name: str(folder / place) for name, place in places.items()}
        try:
            install_wheel(wheel.wheel, wheel.pin.filename, scheme, f"{self._prefix}/bin/python")
        except OSError:
            raise
        except Exception as error:  # installer's errors have no common root
            raise BuildFailure(
                Cause.BAD_WHEEL,
                f"{wheel.pin.filename} cannot be installed: {error!s:.300}",
                hint="Choose another version of it, with -c or --build-constraint.",
            ) from None
