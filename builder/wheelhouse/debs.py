"""The Debian packages that a board needs, as a folder from which apt installs with no network."""

from pathlib import Path

from builder.events import Emit
from builder.pipeline.context import BuildContext
from builder.provenance.files import sign_debs, signer_for
from builder.records.folder import DEBS_INDEXES
from builder.records.model import DebianPackage
from builder.records.wheelhouse import VENV_PACKAGE, Wheelhouse
from builder.targets.debian.apt import ESSENTIAL
from builder.tree.schedule import Observer
from builder.util.files import atomic_copy
from builder.wheelhouse.folder import Destination


def stage_debs(
    house: Wheelhouse, ctx: BuildContext, observer: Observer, destination: Destination
) -> str:
    """Stage `debs/`, and name its `Packages` index. With that, apt takes only what it lacks."""
    name = destination.name_for(DEBS_INDEXES, destination.folder.debs_index)
    index = destination.staging / name
    with observer.watch("wheelhouse") as emit:
        hashes = write_debs(index, [VENV_PACKAGE, *house.apt_dependencies], ctx, emit)
    if signer := signer_for(ctx.settings):
        sign_debs(signer, index, hashes, house.target)
    return name


def write_debs(index: Path, names: list[str], ctx: BuildContext, emit: Emit) -> dict[str, str]:
    """Write an `index` and what a minimal system lacks for `names`. Return the hashes by file."""
    debs, packages = ctx.preparer.debs, _beyond_minimal(names, ctx, emit)
    trees = debs.unpacked(packages, "Fetching the board's Debian packages", emit)
    stanzas, hashes = [], {}
    for package, tree in zip(packages, trees, strict=True):
        file = f"{package.name}_{package.version.rpartition(':')[2]}_{package.architecture}.deb"
        atomic_copy(debs.fetch(package), index.with_name(file))
        hashes[file] = package.sha256
        control = (tree / "control/control").read_text("utf-8", "replace").strip()
        stanzas.append(
            f"{control}\nFilename: ./{file}\nSize: {package.size}\nSHA256: {package.sha256}\n"
        )
    index.write_bytes("\n".join(stanzas).encode())
    return hashes


def _beyond_minimal(names: list[str], ctx: BuildContext, emit: Emit) -> list[DebianPackage]:
    """List `names` and all that they need, less what a system with only apt has."""
    locks = ctx.preparer.locks
    apt, minimal = locks.apt(locks.current(emit).created), [ESSENTIAL, "apt"]
    if any(package.name == "usrmerge" for package in apt.lock(minimal)):
        # A fresh system has this in its place, and so lacks the libraries that usrmerge brings.
        minimal.append("usr-is-merged")
    present = {package.name for package in apt.lock(minimal)}
    return [package for package in apt.lock([*minimal, *names]) if package.name not in present]
