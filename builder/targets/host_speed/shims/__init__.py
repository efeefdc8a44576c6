"""The scripts that stand in for a root's compilers, assembler and linker.

Each runs the host's tool only for the arguments in `compared.toml`, and else the emulated one.
What depends on a tool's own word size (LTO's bytecode, an assembler's arithmetic, a linker's
order of symbols) goes only to a tool that has the target's.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from builder.sandbox.emulation import host_architecture
from builder.sandbox.protocol import Mount
from builder.sandbox.session import check_tool, run_tool
from builder.targets.configure import EMULATED, HOST_TOOLS, SHIMS, specs_path
from builder.targets.host_speed.launcher import launcher
from builder.targets.host_speed.shims.compared import COMPILING, case_pattern
from builder.targets.roots import Root, Roots, same_word_size
from builder.util.trees import make_folder, put_file

TEMPLATES = Path(__file__).parent
COMPILERS = ("cc1", "cc1plus", "f951", "lto1")
DRIVERS = ("gcc", "g++")
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{each}"
    for each in ("hugetlb=1", "tcache_count=500", "top_pad=0x1000000", "trim_threshold=0x10000000")
)
"""With huge pages and fewer system calls, a compiler takes about a tenth less time."""
_WITH_INCLUDES = ("cc1", "cc1plus")
_COMPILE_CACHE = "/var/tmp/ccache"
_ANY_FILE = "-|[!@-]*"


def write_shims(
    roots: Roots, root: Root, shims: Path, *, lto: bool = True, stack_protection: bool = True
) -> dict[str, str]:
    """Write a stand-in for each tool that both sides have, and say where each goes.

    Without `lto` or `stack_protection`, the compilers leave that work to the emulated ones.
    """
    groups = [*COMPILING, "lto", *(["stack_protection"] if stack_protection else [])]
    places = _write_compilers(roots, root, shims, groups, lto=lto)
    places |= _write_binutils(roots, root, shims)
    places |= _write_drivers(root, shims, places)
    for tool in places:
        put_file(shims, f"{tool}.launcher", launcher(f"{SHIMS}/{tool}"), 0o755)
    return places


def shim_mounts(shims: Path, places: Mapping[str, str]) -> list[Mount]:
    """Return the mounts that put the stand-ins in their places."""
    suffix = ".launcher" if host_architecture() == "amd64" else ""
    own = (Mount(shims / f"{tool}{suffix}", place) for tool, place in places.items())
    return [Mount(shims, SHIMS), *own]


def write_reader(folder: Path, name: str, replaced: Mapping[str, str]) -> None:
    """Write the stand-in for a program that must not be shown the `replaced` files."""
    table = " ".join(f"[{shlex.quote(k)}]={shlex.quote(v)}" for k, v in replaced.items())
    values = {"emulated": f"{EMULATED}/usr/bin/{name}", "emulated_root": EMULATED}
    _write(folder, name, "reader.sh", values, {"replaced": table})


def with_compile_cache(
    mounts: Sequence[Mount], root: Root, scratch: Path, store: Path, inputs: str
) -> list[Mount]:
    """Return `mounts` with ccache in front of the compilers, and its files in `store`.

    `inputs` stands for all that changes a compiler's output and is not in its command or source.
    """
    placed = {mount.destination: mount for mount in mounts}
    for name in DRIVERS:
        driver = root.program(name)
        values = {"driver": EMULATED + driver, "store": _COMPILE_CACHE, "inputs": inputs}
        _write(
            scratch, name, "ccache.sh", values | {"shim": f"{SHIMS}/{name}" * (driver in placed)}
        )
        placed[driver] = Mount(scratch / name, driver)
    return [*placed.values(), Mount(store, _COMPILE_CACHE, writable=True)]


def _write_compilers(
    roots: Roots, root: Root, shims: Path, groups: Sequence[str], *, lto: bool
) -> dict[str, str]:
    places = {}
    for tool in COMPILERS:
        native, cross = _gcc_program(root, tool)
        if not (native and cross):
            continue
        for_lto = _with_targets_word_size(roots, root, cross) if lto else ""
        if tool == "lto1" and not for_lto:
            continue
        folders, ident = _native_defaults(roots, root, native, cross)
        values = {"cross": for_lto if tool == "lto1" else cross, "cross_for_lto": for_lto}
        values |= {"emulated": EMULATED + native, "ident": ident, "tunables": MALLOC_TUNABLES}
        values["cxx_includes"] = ":".join(each for each in folders if "/c++/" in each)
        # An empty sysroot drops the cross compiler's own folders but, unlike -nostdinc, keeps
        # stdc-predef.h. The first -idirafter folders come exactly where the standard ones did.
        includes = [f"-idirafter{each}" for each in folders if "/c++/" not in each]
        includes = includes and ["-isysroot", "/nonexistent", *includes]
        code = {"includes": shlex.join(includes), "lto": case_pattern(["lto"])}
        code["check"] = _check([*groups, "compiler"], _ANY_FILE)
        _write(shims, tool, "compiler.sh", values, code)
        places[tool] = native
    return places


def _write_binutils(roots: Roots, root: Root, shims: Path) -> dict[str, str]:
    places = {}
    _, plugin = _gcc_program(root, "liblto_plugin.so")
    for tool, program, template, check in (
        ("as", "as", "assembler.sh", _check(["assembler"], _ANY_FILE)),
        ("ld", "ld.bfd", "linker.sh", _check(["linker"])),
    ):
        path = f"bin/{root.platform.triplet}-{program}"
        cross = _with_targets_word_size(roots, root, f"{HOST_TOOLS}/{path}")
        if cross and (native := _find(root.path, "", f"usr/{path}")):
            values = {"cross": cross, "emulated": EMULATED + native}
            values["wide"] = f"{HOST_TOOLS}/{path}"
            values["objcopy"] = f"{HOST_TOOLS}/bin/{root.platform.triplet}-objcopy"
            values["plugin"] = plugin and same_word_size(plugin, root.platform)
            _write(shims, tool, template, values, {"check": check})
            places[tool] = native
    native, cross = _gcc_program(root, "collect2")
    if native and cross and "ld" in places:
        values = {"cross": cross, "emulated": EMULATED + native}
        _write(shims, "collect2", "collect2.sh", values, {"check": _check(["linker"])})
        places["collect2"] = native
    return places


def _write_drivers(root: Root, shims: Path, places: Mapping[str, str]) -> dict[str, str]:
    if not all(tool in places for tool in _WITH_INCLUDES):
        return {}
    # With the compilers' own folder, -B would also move its headers up the include path.
    for tool in _WITH_INCLUDES:
        if not (link := make_folder(shims / "compilers") / tool).is_symlink():
            link.symlink_to(places[tool])
    drivers = {name: root.program(name) for name in DRIVERS}
    for name, native in drivers.items():
        values = {
            "cross": f"{HOST_TOOLS}/bin/{root.platform.triplet}-{name}",
            "emulated": EMULATED + native,
            "compilers": f"{SHIMS}/compilers",
            "specs": specs_path(root.platform),
        }
        check = _check([*COMPILING, "stack_protection", "lto", "driver"])
        _write(shims, name, "driver.sh", values, {"check": check})
    return drivers


def _gcc_program(root: Root, name: str) -> tuple[str, str]:
    """Find one of GCC's own files in the root, and among the host's tools."""
    assert root.tools
    folder = f"{root.platform.triplet}/*/{name}"
    native = _find(root.path, "", f"usr/lib*/gcc/{folder}")
    return native, _find(root.tools, HOST_TOOLS, f"lib*/gcc-cross/{folder}")


def _with_targets_word_size(roots: Roots, root: Root, program: str) -> str:
    """Return the build of a host's program that has the target's word size, if one runs here."""
    program = same_word_size(program, root.platform)
    with roots.cache.scratch("probe") as output, roots.view(root, output) as spec:
        script = f"cd /tmp; {program} --version"
        return "" if run_tool(roots.engine, spec, ["sh", "-c", script])[0] else program


def _native_defaults(roots: Roots, root: Root, native: str, cross: str) -> tuple[list[str], str]:
    """Return the native include path, and the native signature if that of `cross` differs."""
    has_includes = Path(native).name in _WITH_INCLUDES
    if not has_includes:
        native, cross = (str(Path(path).with_name("cc1")) for path in (native, cross))
    with roots.cache.scratch("probe") as output, roots.view(root, output) as spec:
        flags = f"-quiet -imultiarch {root.platform.triplet} /dev/null -o -"
        script = f"{native} -v {flags}; {cross} {flags}"
        text = "\n".join(check_tool(roots.engine, spec, ["sh", "-c", script]))
    idents = re.findall(r'\.ident\t(".*")', text)
    ident = idents[0] if len(set(idents)) > 1 else ""
    return re.findall(r"^ (/\S+)$", text, re.MULTILINE) * has_includes, ident


def _find(folder: Path, mounted_at: str, pattern: str) -> str:
    found = sorted(folder.glob(pattern))
    return f"{mounted_at}/{found[-1].relative_to(folder)}" if found else ""


def _check(groups: Sequence[str], *more: str) -> str:
    """Return the shell functions that accept the arguments of these groups, and `more` patterns."""
    patterns = {
        "with_value": case_pattern(groups, takes_value=True),
        "alone": "|".join([case_pattern(groups), *more]),
    }
    return _filled("check.sh", patterns | {"shims": SHIMS})


def _write(
    shims: Path, tool: str, template: str, values: Mapping[str, str], code: Mapping[str, str] = {}
) -> None:
    """Write a script from a template, with `values` quoted and `code` as it is."""
    quoted = {name: shlex.quote(value) for name, value in values.items()}
    put_file(shims, tool, _filled(template, {**quoted, **code}), 0o755)


def _filled(template: str, texts: Mapping[str, str]) -> str:
    return re.sub(r"@(\w+)@", lambda name: texts[name[1]], (TEMPLATES / template).read_text())
