"""rustc and cargo in a build's sandbox, at host speed where they can be."""

from pathlib import Path

from builder.sandbox.protocol import Mount
from builder.targets.configure import HOST_TOOLS, VENDOR
from builder.targets.host_speed.shims import MALLOC_TUNABLES
from builder.targets.roots import Root
from builder.util.trees import make_folder, put_file

RUST_TOOLS = ("rustc", "cargo")

_SHIMS = Path(__file__).parent


def variables(root: Root, *, host_speed: bool, offline: bool) -> dict[str, str]:
    own = {"CARGO_NET_OFFLINE": "true"} if offline else {}
    triple = root.platform.own_rust_triple
    if not (host_speed or triple):
        return own
    # To cargo this is a cross build, though the root and its Python are the target's.
    if not triple:
        (triple,) = (path.parent.name for path in root.path.glob("usr/lib/rustlib/*-linux-*/lib"))
    own |= {
        "CARGO_BUILD_TARGET": triple,
        "PKG_CONFIG_ALLOW_CROSS": "1",
        "PYO3_CROSS_LIB_DIR": root.python.stdlib,
    }
    if not host_speed:
        return own
    assert root.tools
    if libclang := max(root.tools.glob("lib/llvm-*/lib/libclang*.so*"), default=None):
        own["LIBCLANG_PATH"] = f"{HOST_TOOLS}/{libclang.parent.relative_to(root.tools)}"
    # rustc.sh reads the triple. A record that lacks it was built without.
    return own | {"HOST_CC": f"{VENDOR}/host-cc", "MATURIN_HOST_TRIPLE": triple}


def mounts(root: Root, folder: Path, *, host_speed: bool) -> list[Mount]:
    vendor = make_folder(folder / "vendor")
    if not host_speed:
        return [Mount(vendor, VENDOR)]
    assert root.tools
    for name in ("rustc", "host-cc", "host-crate"):
        script = (_SHIMS / f"{name}.sh").read_text().replace("@tunables@", MALLOC_TUNABLES)
        put_file(vendor, name, script, 0o755)
    return [
        Mount(vendor, VENDOR),
        Mount(vendor / "rustc", "/usr/bin/rustc"),
        Mount(root.tools / "bin/cargo", "/usr/bin/cargo"),
    ]
