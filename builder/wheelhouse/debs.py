"""The Debian packages that a board needs, as a folder from which apt installs with no network."""

from pathlib import Path

from builder.events import Emit
from builder.pipeline.context import BuildContext
from builder.provenance.files import sign_debs, signer_for
from builder.records.folder import DEBS_INDEXES
from builder.records.wheelhouse import VENV_PACKAGE, Wheelhouse
from builder.tree.schedule import Observer
from builder.util.files import atomic_copy
from builder.wheelhouse.folder import Destination


def stage_debs(
    house: Wheelhouse, ctx: BuildContext, observer: Observer, destination: Destination
) -> str:
    """Stage `debs/`, and name its `Packages` index. With that, apt takes only what it lacks."""
    folder = destination.folder
    # The user's own packages would be installed with ours, and fail `verify`.
    is_taken = any((folder.path / DEBS_INDEXES[0]).parent.glob("*.deb"))
    name = destination.name_for(DEBS_INDEXES[1:] if is_taken else DEBS_INDEXES, folder.debs_index)
    index = destination.staging / name
    with observer.watch("wheelhouse") as emit:
        hashes = write_debs(index, [VENV_PACKAGE, *house.apt_dependencies], ctx, emit)
    if signer := signer_for(ctx.settings):
        sign_debs(signer, index, hashes, house.target)
    return name


def write_debs(index: Path, names: list[str], ctx: BuildContext, emit: Emit) -> dict[str, str]:
    """Write an `index` and what a minimal system lacks for `names`. Return the hashes by file."""
    debs, locks = ctx.preparer.debs, ctx.preparer.locks
    packages = locks.beyond_minimal(locks.current(emit), names)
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
