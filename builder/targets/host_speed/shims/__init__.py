"""The scripts that stand in for a root's compilers and linker, and call the host's."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from builder.sandbox.protocol import Mount
from builder.sandbox.session import check_tool
from builder.targets.configure import EMULATED, HOST_TOOLS, SHIMS, specs_path
from builder.targets.roots import Root, Roots
from builder.util.trees import make_folder, put_file, resolve_inside

TEMPLATES = Path(__file__).parent
COMPILERS = ("cc1", "cc1plus", "f951", "lto1")
DRIVERS = ("gcc", "g++")
_WITH_INCLUDES = ("cc1", "cc1plus")
_COMPILE_CACHE = "/var/tmp/ccache"


def write_shims(roots: Roots, root: Root, shims: Path, *, wary: bool) -> dict[str, str]:
    """Write a stand-in for each tool that both sides have, and say where each goes.

    A `wary` compiler leaves stack protection and LTO to the emulated one.
    """
    assert root.tools
    triplet = root.platform.triplet
    places = {}
    for tool in (*COMPILERS, "collect2"):
        native = _find(root.path, "", f"usr/lib*/gcc/{triplet}/*/{tool}")
        cross = _find(root.tools, HOST_TOOLS, f"lib*/gcc-cross/{triplet}/*/{tool}")
        if not (native and cross):
            continue
        places[tool] = native
        if tool == "collect2":
            _write(shims, tool, "collect2.sh", {"cross": cross})
            continue
        includes, ident = _native_habits(roots, root, native, cross)
        values = {"cross": cross, "emulated": EMULATED + native, "ident": ident}
        _write(shims, tool, "compiler.sh", values | {"wary": "yes" * wary}, includes)
    assembler, linker = f"bin/{triplet}-as", f"bin/{triplet}-ld.bfd"
    if _find(root.tools, "", assembler) and _find(root.path, "", f"usr/{assembler}"):
        put_file(shims, "as", resolve_inside(root.tools, assembler).read_bytes(), 0o755)
        plugin = _find(root.tools, HOST_TOOLS, f"lib*/gcc-cross/{triplet}/*/liblto_plugin.so")
        values = {"cross": f"{HOST_TOOLS}/{linker}", "emulated": f"{EMULATED}/usr/{linker}"}
        _write(shims, "ld", "linker.sh", values | {"plugin": plugin})
        places |= {"as": f"/usr/{assembler}", "ld": f"/usr/{linker}"}
    return places | _write_drivers(root, shims, places)


def with_compile_cache(
    mounts: Sequence[Mount], root: Root, scratch: Path, store: Path, inputs: str
) -> list[Mount]:
    """Return `mounts` with ccache in front of the compilers, and its files in `store`.

    `inputs` stands for all that changes a compiler's output and is not in its command or source.
    """
    placed = {mount.destination: mount for mount in mounts}
    for name in DRIVERS:
        driver = _driver(root, name)
        values = {"driver": EMULATED + driver, "store": _COMPILE_CACHE, "inputs": inputs}
        _write(
            scratch, name, "ccache.sh", values | {"shim": f"{SHIMS}/{name}" * (driver in placed)}
        )
        placed[driver] = Mount(scratch / name, driver)
    return [*placed.values(), Mount(store, _COMPILE_CACHE, writable=True)]


def _write_drivers(root: Root, shims: Path, places: Mapping[str, str]) -> dict[str, str]:
    assert root.tools
    if not all(tool in places for tool in _WITH_INCLUDES):
        return {}
    # With the compilers' own folder, -B would also move its headers up the include path.
    for tool in _WITH_INCLUDES:
        if not (link := make_folder(shims / "compilers") / tool).is_symlink():
            link.symlink_to(places[tool])
    drivers = {name: _driver(root, name) for name in DRIVERS}
    for name, native in drivers.items():
        values = {
            "cross": f"{HOST_TOOLS}/bin/{root.platform.triplet}-{name}",
            "emulated": EMULATED + native,
            "compilers": f"{SHIMS}/compilers",
            "specs": specs_path(root.platform),
        }
        _write(shims, name, "driver.sh", values)
    return drivers


def _driver(root: Root, name: str) -> str:
    return f"/{resolve_inside(root.path, f'/usr/bin/{name}').relative_to(root.path)}"


def _native_habits(roots: Roots, root: Root, native: str, cross: str) -> tuple[list[str], str]:
    """Return flags that give `cross` the native include path, and its signature if that differs."""
    has_includes = Path(native).name in _WITH_INCLUDES
    if not has_includes:
        native, cross = (str(Path(path).with_name("cc1")) for path in (native, cross))
    with roots.cache.scratch("probe") as output, roots.view(root, output) as spec:
        flags = f"-quiet -imultiarch {root.platform.triplet} /dev/null -o -"
        script = f"{native} -v {flags}; {cross} {flags}"
        text = "\n".join(check_tool(roots.engine, spec, ["sh", "-c", script]))
    idents = re.findall(r'\.ident\t(".*")', text)
    ident = idents[0] if len(set(idents)) > 1 else ""
    if not has_includes:
        return [], ident
    folders = re.findall(r"^ (/\S+)$", text, re.MULTILINE)
    # An empty sysroot drops the cross compiler's own folders but, unlike -nostdinc, keeps
    # stdc-predef.h. The first -idirafter folders come exactly where the standard ones did.
    return ["-isysroot", "/nonexistent", *(f"-idirafter{folder}" for folder in folders)], ident


def _find(folder: Path, mounted_at: str, pattern: str) -> str:
    found = sorted(folder.glob(pattern))
    return f"{mounted_at}/{found[-1].relative_to(folder)}" if found else ""


def _write(
    shims: Path, tool: str, template: str, values: Mapping[str, str], includes: Sequence[str] = ()
) -> None:
    words = {name: shlex.quote(value) for name, value in values.items()}
    words["includes"] = shlex.join(includes)
    text = re.sub(r"@(\w+)@", lambda name: words[name[1]], (TEMPLATES / template).read_text())
    put_file(shims, tool, text, 0o755)
