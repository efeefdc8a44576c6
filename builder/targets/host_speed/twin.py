"""The twin: the target's Python as built for the host, with the target's word size, in its place.

`sandbox/guest/twin` makes it answer as the target's does.
"""

import json
import marshal
import re
import shutil
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builder.cache.store import digest
from builder.events import Emit, Progress
from builder.machines import Machine
from builder.sandbox.guest_view import GUEST_SOURCES
from builder.sandbox.protocol import GUEST_CODE, Mount
from builder.sandbox.session import run_tool
from builder.targets.configure import EMULATED, TWIN
from builder.targets.configure import HOST_TOOLS as TOOLS
from builder.targets.debian.locks import Packages
from builder.targets.host_speed.launcher import launcher
from builder.targets.host_speed.programs import EVERY_PROGRAM
from builder.targets.host_speed.shims import TEMPLATES, write_reader
from builder.targets.host_speed.tools import HostSpeed
from builder.targets.roots import (
    Root,
    Roots,
    among_tools,
    lock_digest,
    same_release,
    same_word_size,
)
from builder.util.trees import put_file

LARGE_PROGRAMS = (
    *("the build backend", "meson", "meson.py"),
    *("cython", "cython.py", "cythonize", "python -m cython"),
)
"""Those that do most of a build's work in Python, as the twin names them."""
SMALL_PROGRAMS = "all but the backend, Meson and Cython"

_INEXACT = re.compile(
    r"a?(sin|cos|tan)h?|atan2|sincos|exp(2|m1)?|log(2|10|1p)?|pow|hypot|cbrt|erfc?|[lt]gamma"
)
# Packages whose compiled modules are translations of the Python files beside them.
_COMPILED_FROM_SOURCE = ["Cython"]
_SOURCES = GUEST_SOURCES / "twin"
_DESCRIBE = "describe.py"
_START = "start"
"""The folder in which the launcher has Python look for bytecode."""
_MOST_OPTIMIZATION = 9
_ELF_READERS = ("file", "ldd", "objdump", "readelf")


@dataclass(frozen=True)
class Twin:
    """The mounts that put the twin in a root. They need the root at EMULATED, and its tools."""

    mounts: tuple[Mount, ...]

    def mounts_emulating(self, programs: Collection[str], scratch: Path) -> list[Mount]:
        """Return the mounts for a sandbox in which `programs` get the emulated Python."""
        listing = put_file(scratch, "emulated", "\0".join(programs))
        return [*self.mounts, Mount(listing, f"{TWIN}/emulated")]


def find_twin(
    roots: Roots, root: Root, tool_lock: Packages, speed: HostSpeed, emit: Emit
) -> Twin | None:
    """Return this root's twin, if there is one that has been seen to answer as its Python does."""
    machine = root.platform.twin
    if not (root.tools and machine and _program(root).exists()):
        return None
    own = [each for each in root.lock if each.name in root.python.stdlib_packages]
    theirs = [each for each in tool_lock if each.architecture == machine.architecture]
    if len(same_release(own, theirs)) != len(own):
        return None

    replaced = speed.replaced | dict.fromkeys(
        (root.python.path, *_readers(root).values()), EVERY_PROGRAM
    )

    def make(folder: Path) -> None:
        emit(Progress("Comparing the host-speed Python with the emulated one"))
        if _assemble(roots, root, machine, replaced, folder):
            put_file(folder, "trusted", "")

    sources = (*sorted(_SOURCES.glob("*.py")), GUEST_SOURCES / _DESCRIBE, TEMPLATES / "reader.sh")
    code = [path.read_text() for path in sources]
    libc = [each for each in root.lock if each.name == "libc6"]
    key = digest(
        lock_digest([*own, *libc, *theirs]),
        root.platform,
        root.platform.python_archive and root.tools.parts[-3],
        code,
        replaced,
        _launcher(root).hex(),
        Path(__file__).read_text(),
    )
    folder = roots.cache.tree("host-speed", key, make)
    return _twin_in(folder, root) if (folder / "trusted").exists() else None


def _twin_in(folder: Path, root: Root) -> Twin:
    readers = (Mount(folder / name, place) for name, place in _readers(root).items())
    return Twin((Mount(folder / "launcher", root.python.path), Mount(folder, TWIN), *readers))


def _readers(root: Root) -> dict[str, str]:
    places = {name: root.program(name) for name in _ELF_READERS}
    return {name: place for name, place in places.items() if (root.path / place[1:]).is_file()}


def _among_tools(root: Root) -> str:
    return same_word_size(among_tools(root.python.path), root.platform)


def _program(root: Root) -> Path:
    assert root.tools
    return root.tools / _among_tools(root)


def _launcher(root: Root) -> bytes:
    return launcher(f"{TOOLS}/{_among_tools(root)}", f"-Xpycache_prefix={TWIN}/{_START}")


def _put_code(roots: Roots, root: Root, folder: Path) -> None:
    """Add the twin's package, and the bytecode that imports it in place of `encodings`."""
    for source in _SOURCES.glob("*.py"):
        put_file(folder, f"twin/{source.name}", source.read_bytes())
    with roots.cache.scratch("bytecode") as output:
        roots.compile_bytecode(root, folder / "twin", f"{TWIN}/twin", output)
        shutil.move(output / "__pycache__", folder / "twin")
    [start] = folder.glob("twin/__pycache__/start.*.pyc")
    name = f"{_START}{root.python.stdlib}/encodings/__init__{start.suffixes[0]}"
    for level in ("", *(f".opt-{n + 1}" for n in range(_MOST_OPTIMIZATION))):
        put_file(folder, f"{name}{level}.pyc", start.read_bytes())
    (folder / _START / "lib").symlink_to("usr/lib")  # /bin/python3 finds its library there.


def _assemble(
    roots: Roots, root: Root, machine: Machine, replaced: Mapping[str, str], folder: Path
) -> bool:
    """Fill the twin's folder, and say whether the twin then describes itself as the target."""
    expected = _describe(roots, root, [])
    if not expected:
        return False
    facts = _facts(root, machine, expected[0]) | {"replaced": replaced}
    for name in _readers(root):
        write_reader(folder, name, replaced)
    put_file(folder, "facts", marshal.dumps(facts, 4))
    put_file(folder, "emulated", "")
    put_file(folder, "launcher", _launcher(root), 0o755)
    _put_code(roots, root, folder)
    twin, emulated = _twin_in(folder, root), Mount(root.path, EMULATED)
    with roots.cache.scratch("twin") as scratch:
        return all(
            _describe(roots, root, [emulated, *twin.mounts_emulating(programs, scratch)])
            == expected
            for programs in ([], [_DESCRIBE])
        )


def _describe(roots: Roots, root: Root, mounts: list[Mount]) -> list[dict[str, Any]]:
    """Have Python describe itself, as it is usually started and with the least set-up."""

    def run(*python: str) -> tuple[int, list[str]]:
        with roots.cache.scratch("describe") as output, roots.view(root, output, mounts) as spec:
            return run_tool(roots.engine, spec, [*python, f"{GUEST_CODE}/{_DESCRIBE}"])

    with ThreadPoolExecutor(2) as pool:
        both = pool.submit(run, "python3", "-B"), pool.submit(run, root.python.path, "-BIS")
    status = any(each.result()[0] for each in both)
    lines = [line for each in both for line in each.result()[1]]
    if root.platform.root_needs_newer_cpu:
        # Under -S, nothing hides that QEMU's CPU is a newer one.
        newer = root.platform.hardware.newer_kernels[0]
        lines = [line.replace(newer, root.platform.machine) for line in lines]
    described = [json.loads(line) for line in lines if line.startswith("{")]
    return [] if status else described


def _facts(root: Root, machine: Machine, target: dict[str, Any]) -> dict[str, object]:
    assert root.tools
    folder = f"{among_tools(root.python.stdlib)}/lib-dynload"
    files = sorted(root.tools.glob(f"{folder}/*-{machine.triplet}.so"))
    extensions = {path.name.partition(".")[0]: path for path in files}
    return {
        **{name: target[name] for name in ("version", "multiarch", "suffixes")},
        **{name: target[name] for name in ("libm", "constants")},
        "libm_slots": {
            "": _libm_slots(_program(root), "Py_Initialize"),
            **{name: _libm_slots(path, f"PyInit_{name}") for name, path in extensions.items()},
        },
        "wider_time": target["time_size"] > machine.bits // 8,
        "python": root.python.path,
        "own_program": f"{TOOLS}/{_among_tools(root)}",
        "large_programs": LARGE_PROGRAMS,
        "small_programs": SMALL_PROGRAMS,
        "emulated_root": EMULATED,
        "emulated_python": EMULATED + root.python.path,
        "stdlib": root.python.stdlib,
        "lib_dynload": f"{root.python.stdlib}/lib-dynload/",
        "own_extensions": {name: f"{TOOLS}/{folder}/{p.name}" for name, p in extensions.items()},
        "compiled_from_source": _COMPILED_FROM_SOURCE,
    }


def _libm_slots(program: Path, anchor: str) -> list[tuple[str, int]]:
    """Find a file's pointers to inexact functions of libm, as distances from the `anchor`."""
    from elftools.elf.elffile import ELFFile

    if b"libm.so" not in program.read_bytes():
        return []
    with program.open("rb") as file:
        elf: Any = ELFFile(file)
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())
        if not any(_INEXACT.fullmatch(each.name) for each in symbols):
            return []
        tables = [
            each for each in elf.iter_sections() if each["sh_type"] in ("SHT_REL", "SHT_RELA")
        ]
        slots = [
            (symbols[each["r_info_sym"]].name, each["r_offset"])
            for table in tables
            for each in table.iter_relocations()
        ]
    start = next(each["st_value"] for each in symbols if each.name == anchor)
    return [(name, offset - start) for name, offset in slots if _INEXACT.fullmatch(name)]
