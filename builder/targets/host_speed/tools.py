"""Tools for the host, mounted over a root's emulated ones once they have given the same output."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from builder.cache.store import digest
from builder.events import Emit, Progress
from builder.sandbox.emulation import host_architecture
from builder.sandbox.protocol import Mount
from builder.sandbox.session import run_tool
from builder.targets.configure import BUILD, EMULATED, HOST_TOOLS, VENDOR, gcc_specs
from builder.targets.debian.locks import Packages
from builder.targets.host_speed import cross_compiler
from builder.targets.host_speed.programs import EVERY_PROGRAM, EVERY_TOOL, HOST_TOOL_TABLE, HostTool
from builder.targets.host_speed.shims import COMPILERS, DRIVERS, TEMPLATES, shim_mounts, write_shims
from builder.targets.roots import Root, Roots, lock_digest, same_release
from builder.util.files import sha256_of
from builder.util.trees import put_file, resolve_inside

_SAMPLES = Path(__file__).parent / "samples"
_MINOR_TOOLS = {
    "lto*": ("lto1",),
    "*.so": ("ld", "collect2"),
    "assembly.o": ("as",),
    "driver.txt": DRIVERS,
    "fortran*": ("f951",),
}
_TOOLCHAIN = re.compile(r"(cpp|gcc|g\+\+|gfortran|binutils)\b")


@dataclass(frozen=True)
class HostSpeed:
    tools: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    caveat: str = ""
    """Why some tools stay emulated."""
    lacks_a_fix: bool = False
    """Whether the cross compiler differs only in a way that building it anew can mend."""

    @property
    def replaced(self) -> dict[str, str]:
        """The root's files that are mounted over, each with what a build that reads it emulates."""
        places = (m.destination for m in self.mounts if m.destination.startswith("/usr/"))
        plain = {f"/usr/{tool.program}" for tool in HOST_TOOL_TABLE}
        return {place: EVERY_PROGRAM if place in plain else EVERY_TOOL for place in places}

    def without_any(self) -> "HostSpeed":
        """Keep only the folders of tools, which Rust and ccache use."""
        return self._without(set(self.tools), set(self.replaced))

    def without(self, tools: Sequence[HostTool]) -> "HostSpeed":
        return self._without({t.name for t in tools}, {f"/usr/{t.program}" for t in tools})

    def without_assembler(self, triplet: str) -> "HostSpeed":
        return self._without({"as"}, {f"/usr/bin/{triplet}-as"})

    def _without(self, names: set[str], places: set[str]) -> "HostSpeed":
        mounts = tuple(mount for mount in self.mounts if mount.destination not in places)
        return replace(self, tools=tuple(t for t in self.tools if t not in names), mounts=mounts)


class _Verdict(msgspec.Struct):
    places: dict[str, str]
    """Where each trusted tool goes in the root."""
    caveat: str
    lacks_a_fix: bool


def host_speed(roots: Roots, root: Root, tool_lock: Packages, emit: Emit) -> HostSpeed:
    """Return the tools that may replace this root's. The comparison is made once for each pair."""
    if not root.tools:
        return HostSpeed()

    def make(folder: Path) -> None:
        emit(Progress("Comparing host-speed tools with emulated ones"))
        (folder / "verdict").write_bytes(msgspec.json.encode(_judge(roots, root, folder)))

    toolchain = [package for package in (*root.lock, *tool_lock) if _TOOLCHAIN.match(package.name)]
    is_rebuilt = bool(cross_compiler.find(roots.cache, root.lock))
    trial = [path.read_text() for path in sorted([*_SAMPLES.iterdir(), *TEMPLATES.glob("*.*")])]
    key = digest(lock_digest(toolchain), is_rebuilt, gcc_specs(root.platform), trial)
    with ThreadPoolExecutor(1) as pool:
        compared = pool.submit(_plain_tools, roots, root, tool_lock)
        shims = roots.cache.tree("host-speed", key, make)
    verdict = msgspec.json.decode((shims / "verdict").read_bytes(), type=_Verdict)
    plain = compared.result()
    mounts = (Mount(root.tools, HOST_TOOLS), *_mounts(root, shims, verdict.places), *plain.values())
    return HostSpeed(
        (*verdict.places, *plain), mounts, verdict.caveat, verdict.lacks_a_fix and not is_rebuilt
    )


def _plain_tools(roots: Roots, root: Root, tool_lock: Packages) -> dict[str, Mount]:
    """Return the mount of each tool in the table that has the root's version, and its output."""
    assert root.tools
    same = same_release(root.lock, [p for p in tool_lock if p.architecture == host_architecture()])
    tools = [tool for tool in HOST_TOOL_TABLE if tool.package in same]
    mounts = {t.name: Mount(root.tools / t.program, f"/usr/{t.program}") for t in tools}

    def output(tool: HostTool, mounted: list[Mount]) -> tuple[int, list[str]]:
        with roots.cache.scratch("sample") as folder, roots.view(root, folder, mounted) as spec:
            return run_tool(roots.engine, spec, ["sh", "-c", f"cd {BUILD}; {tool.sample}"])

    def make(folder: Path) -> None:
        for tool in tools:
            if output(tool, []) == output(tool, [mounts[tool.name]]):
                put_file(folder, tool.name, "")

    packages = [p for p in (*root.lock, *tool_lock) if p.name in {tool.package for tool in tools}]
    trusted = roots.cache.tree("host-speed", digest(lock_digest(packages), tools), make)
    return {name: mount for name, mount in mounts.items() if (trusted / name).exists()}


def _mounts(root: Root, shims: Path, places: Mapping[str, str]) -> list[Mount]:
    return [Mount(root.path, EMULATED), *shim_mounts(shims, places)]


def _judge(roots: Roots, root: Root, shims: Path) -> _Verdict:
    """Build the samples both ways, and drop stand-ins until the files are the same."""
    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(write_shims, roots, root, shims)
        expected = _build_samples(roots, root, [])
    places, lacks_a_fix, caveat = written.result(), False, ""
    while places:
        actual = _build_samples(roots, root, _mounts(root, shims, places))
        if expected and actual == expected:
            break
        differing = [name for name in expected if expected[name] != actual.get(name)]
        difference = f"The suite's cross compiler gives other code ({', '.join(differing)})"
        if suspects := _minor_suspects(differing, places):
            pass
        elif not lacks_a_fix and differing and not any("plain" in name for name in differing):
            # One of the two has a fix to stack protection. Only the native one may do that work.
            lacks_a_fix, suspects = True, ["lto1"]
            caveat = (
                f"{difference} when it protects the stack, as setuptools asks. That is emulated"
            )
        else:
            suspects = [tool for tool in places if tool in (*COMPILERS, *DRIVERS)] or list(places)
            caveat = f"{difference}, so compiling is emulated"
        if "lto1" in suspects:
            write_shims(roots, root, shims, lto=False, stack_protection=not lacks_a_fix)
        places = {tool: place for tool, place in places.items() if tool not in suspects}
    return _Verdict(places, caveat, lacks_a_fix)


def _minor_suspects(differing: Sequence[str], places: Collection[str]) -> list[str]:
    """Name the tools that alone explain `differing`, and do too little work for a warning."""
    for samples, tools in _MINOR_TOOLS.items():
        suspects = [tool for tool in tools if tool in places]
        if suspects and differing and all(fnmatch(name, samples) for name in differing):
            return suspects
    return []


def _build_samples(roots: Roots, root: Root, mounts: list[Mount]) -> dict[str, str]:
    with roots.cache.scratch("samples") as output:
        with roots.view(root, output, [Mount(_SAMPLES, VENDOR), *mounts]) as spec:
            script = f"cd {BUILD} && sh {VENDOR}/build.sh"
            status, _ = run_tool(roots.engine, spec, ["sh", "-c", script])
        # What stand-ins leave out shows which of them failed, as on a kernel with no 32-bit mode.
        if status and not mounts:
            return {}
        names = sorted(path.name for path in output.iterdir())
        return {name: sha256_of(resolve_inside(output, name)) for name in names}
