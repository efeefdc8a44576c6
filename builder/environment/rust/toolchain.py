"""rustc and cargo in a build's sandbox, at host speed where they can be."""

from pathlib import Path

from builder.sandbox.protocol import Mount
from builder.targets.configure import VENDOR
from builder.targets.roots import Root
from builder.util.trees import make_folder, put_file

RUST_TOOLS = ("rustc", "cargo")

_SHIMS = Path(__file__).parent


def variables(root: Root, *, host_speed: bool, offline: bool) -> dict[str, str]:
    own = {"CARGO_NET_OFFLINE": "true"} if offline else {}
    if not host_speed:
        return own
    # To the host's cargo this is a cross build, though the root and its Python are the target's.
    (triple,) = (path.parent.name for path in root.path.glob("usr/lib/rustlib/*-linux-*/lib"))
    if triple.startswith("arm"):  # rustc.sh reads it. A record that lacks it was built without.
        own["MATURIN_HOST_TRIPLE"] = triple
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
