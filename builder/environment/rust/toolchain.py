"""What a Rust build finds in its sandbox: vendored crates, and rustc and cargo at host speed."""

import json
from collections.abc import Sequence
from pathlib import Path

from builder.cache.store import Cache
from builder.cache.unpack import unpack
from builder.index.fetcher import Fetcher
from builder.records.model import Crate
from builder.sandbox.protocol import Mount
from builder.settings import Settings
from builder.targets.configure import VENDOR
from builder.targets.roots import Root
from builder.util.trees import link_tree, make_folder, put_file

RUST_TOOLS = ("rustc", "cargo")

_SHIMS = Path(__file__).parent
_CARGO_CONFIGURATION = f"""\
[source.crates-io]
replace-with = "builder-vendored"

[source.builder-vendored]
directory = "{VENDOR}/crates"
"""


def variables(root: Root, *, host_speed: bool, offline: bool) -> dict[str, str]:
    own = {"CARGO_NET_OFFLINE": "true"} if offline else {}
    if not host_speed:
        return own
    # To the host's cargo this is a cross build, though the root and its Python are the target's.
    (triple,) = (path.parent.name for path in root.path.glob("usr/lib/rustlib/*-linux-*/lib"))
    return own | {
        "CARGO_BUILD_TARGET": triple,
        "HOST_CC": f"{VENDOR}/host-cc",
        "PKG_CONFIG_ALLOW_CROSS": "1",
        "PYO3_CROSS_LIB_DIR": root.python.stdlib,
    }


def mounts(root: Root, folder: Path, *, host_speed: bool) -> list[Mount]:
    vendor = make_folder(folder / "vendor")
    if not host_speed:
        return [Mount(vendor, VENDOR)]
    assert root.tools
    for name in ("rustc", "host-cc"):
        put_file(vendor, name, (_SHIMS / f"{name}.sh").read_text(), 0o755)
    return [
        Mount(vendor, VENDOR),
        Mount(vendor / "rustc", "/usr/bin/rustc"),
        Mount(root.tools / "bin/cargo", "/usr/bin/cargo"),
    ]


def vendor(
    crates: Sequence[Crate], folder: Path, cache: Cache, fetcher: Fetcher, settings: Settings
) -> None:
    """Lay `crates` out as a directory source. An sdist's own cargo configuration outranks it."""
    if not crates:
        return
    for crate in crates:
        tree = _unpacked(crate, cache, fetcher, settings)
        link_tree(
            tree / "crate", make_folder(folder / "vendor"), f"crates/{crate.name}-{crate.version}"
        )
    put_file(make_folder(folder / "home"), ".cargo/config.toml", _CARGO_CONFIGURATION)


def _unpacked(crate: Crate, cache: Cache, fetcher: Fetcher, settings: Settings) -> Path:
    def make(tree: Path) -> None:
        archive = fetcher.download(crate.url, sha256=crate.sha256)
        unpack(archive, crate.filename, tree / "crate", settings)
        checksums = json.dumps({"files": {}, "package": crate.sha256})
        put_file(tree, "crate/.cargo-checksum.json", checksums)

    return cache.tree("crates", crate.sha256, make)
