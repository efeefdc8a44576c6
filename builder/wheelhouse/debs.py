"""The Debian packages that a board needs, as a folder from which apt installs with no network."""

import re
from contextlib import suppress
from pathlib import Path

from builder.events import Emit
from builder.pipeline.context import BuildContext
from builder.pipeline.outputs import writing_output
from builder.provenance.files import sign_lock, signer_for
from builder.records.folder import DEBS_INDEXES
from builder.records.model import DebianPackage
from builder.records.wheelhouse import VENV_PACKAGE, Wheelhouse
from builder.targets.debian.apt import ESSENTIAL
from builder.util.files import atomic_copy, atomic_write

_LISTED = re.compile(r"^Filename: \./([^/\n]+\.deb)$", re.MULTILINE)


def write_debs(house: Wheelhouse, ctx: BuildContext, emit: Emit) -> Path:
    """Fill `debs/`, and return its `Packages` index. With that, apt takes only what it lacks."""
    packages = _beyond_minimal([VENV_PACKAGE, *house.apt_dependencies], ctx, emit)
    debs, index = ctx.preparer.debs, house.folder / DEBS_INDEXES[0]
    trees = debs.unpacked(packages, "Fetching the board's Debian packages", emit)
    stanzas, hashes = [], {}
    with writing_output():
        earlier: set[str] = set()
        with suppress(FileNotFoundError):
            earlier.update(_LISTED.findall(index.read_text("utf-8", "replace")))
        for package, tree in zip(packages, trees, strict=True):
            name = f"{package.name}_{package.version.rpartition(':')[2]}_{package.architecture}.deb"
            atomic_copy(debs.fetch(package), index.with_name(name))
            earlier.discard(name)
            hashes[name] = package.sha256
            control = (tree / "control/control").read_text("utf-8", "replace").strip()
            stanzas.append(
                f"{control}\nFilename: ./{name}\nSize: {package.size}\nSHA256: {package.sha256}\n"
            )
        with atomic_write(index) as file:
            file.write("\n".join(stanzas).encode())
        for name in earlier:
            index.with_name(name).unlink(missing_ok=True)
        sign_lock(signer_for(ctx.settings), [index], hashes, house.target)
    return index


def _beyond_minimal(names: list[str], ctx: BuildContext, emit: Emit) -> list[DebianPackage]:
    """List `names` and all that they need, less what a system with only apt has."""
    locks = ctx.preparer.locks
    apt, minimal = locks.apt(locks.current(emit).created), [ESSENTIAL, "apt"]
    if any(package.name == "usrmerge" for package in apt.lock(minimal)):
        # A fresh system has this in its place, and so lacks the libraries that usrmerge brings.
        minimal.append("usr-is-merged")
    present = {package.name for package in apt.lock(minimal)}
    return [package for package in apt.lock([*minimal, *names]) if package.name not in present]
