"""The commands that install a wheelhouse on a board."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from builder.platforms import Platform
from builder.records.wheelhouse import VENV_PACKAGE, Wheelhouse


def board_commands(house: Wheelhouse, platform: Platform) -> Iterator[str]:
    """Yield what gives a Debian exactly the wheelhouse's environment, whatever it had before."""
    folder = _as_copied(house.folder)
    if house.debs:
        index = os.path.join(".", folder / house.debs.relative_to(house.folder))
        apt = ["sudo", "apt", "install", "--with-source", index, "--no-install-recommends"]
        yield shlex.join([*apt, VENV_PACKAGE, *house.apt_dependencies])
    else:
        if house.pins:
            yield f"sudo apt update && sudo apt install {VENV_PACKAGE}"
        if house.apt_dependencies:
            yield f"sudo apt install {' '.join(house.apt_dependencies)}"
    if not house.pins:
        return
    venv = ".venv" if folder.parts[:1] == ("venv",) else "venv"
    # pip would keep a dropped package, and an earlier wheel of the same version.
    options = ["--clear", *["--system-site-packages"] * house.sees_system]
    yield f"{platform.python_command} -m venv {' '.join(options)} {venv}"
    # The pins are the whole tree. pip would follow a dependency's URL, or refuse an override.
    pip = [f"{venv}/bin/pip", "install", "--no-index", "-f", str(folder)]
    pip += ["-r", str(folder / house.pins.name), "--no-deps"]
    # A new venv has these two already, or sees the system's, and maybe at the lock's version.
    may_have_some = house.sees_system or {"pip", "setuptools"} & house.by_name.keys()
    yield shlex.join(pip + ["--force-reinstall"] * bool(may_have_some))


def _as_copied(folder: Path) -> Path:
    """Name a folder as the board has it: by its last name, if it is not below this one."""
    relative = Path(os.path.relpath(folder))
    return Path(Path(os.path.abspath(folder)).name) if ".." in relative.parts else relative
