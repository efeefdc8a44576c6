"""Tools for the host, mounted over a root's emulated ones once they have given the same output."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from builder.cache.store import digest
from builder.events import Emit, Progress
from builder.sandbox.emulation import host_architecture
from builder.sandbox.protocol import Mount
from builder.sandbox.session import check_tool, run_tool
from builder.targets.configure import BUILD, EMULATED, HOST_TOOLS, VENDOR, gcc_specs
from builder.targets.host_tools import HOST_TOOL_TABLE, HostTool
from builder.targets.roots import Lock, Root, Roots, lock_digest, same_release
from builder.util.files import sha256_of
from builder.util.trees import put_file, resolve_inside

_SAMPLES = Path(__file__).parent / "samples"
_SHIMS = Path(__file__).parent / "shims"
_COMPILERS = {"cc1": "c", "cc1plus": "c++", "lto1": None}
_COMPILE_CACHE = "/var/tmp/ccache"
_TOOLCHAIN = re.compile(r"(cpp|gcc|g\+\+|binutils)\b")


@dataclass(frozen=True)
class HostSpeed:
    tools: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    caveat: str = ""
    """Why some tools stay emulated."""

    def without(self, tools: Sequence[HostTool]) -> "HostSpeed":
        return self._without({t.name for t in tools}, {f"/usr/{t.program}" for t in tools})

    def without_assembler(self, triplet: str) -> "HostSpeed":
        return self._without({"as"}, {f"/usr/bin/{triplet}-as"})

    def _without(self, names: set[str], places: set[str]) -> "HostSpeed":
        mounts = tuple(mount for mount in self.mounts if mount.destination not in places)
        return HostSpeed(
            tuple(name for name in self.tools if name not in names), mounts, self.caveat
        )


class _Verdict(msgspec.Struct):
    places: dict[str, str]
    """Where each trusted tool goes in the root."""
    caveat: str


def host_speed(roots: Roots, root: Root, tool_lock: Lock, emit: Emit) -> HostSpeed:
    """Return the tools that may replace this root's. The comparison is made once for each pair."""
    if not root.tools:
        return HostSpeed()

    def make(folder: Path) -> None:
        emit(Progress("Comparing host-speed tools with emulated ones"))
        (folder / "verdict").write_bytes(msgspec.json.encode(_judge(roots, root, folder)))

    toolchain = [package for package in (*root.lock, *tool_lock) if _TOOLCHAIN.match(package.name)]
    trial = [path.read_text() for path in sorted([*_SAMPLES.iterdir(), *_SHIMS.iterdir()])]
    key = digest(lock_digest(toolchain), gcc_specs(root.platform), trial)
    shims = roots.cache.tree("host-speed", key, make)
    verdict = msgspec.json.decode((shims / "verdict").read_bytes(), type=_Verdict)
    plain = _plain_tools(roots, root, tool_lock)
    mounts = (Mount(root.tools, HOST_TOOLS), *_mounts(root, shims, verdict.places), *plain.values())
    return HostSpeed((*verdict.places, *plain), mounts, verdict.caveat)


def _plain_tools(roots: Roots, root: Root, tool_lock: Lock) -> dict[str, Mount]:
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


def compile_cache_mounts(root: Root, scratch: Path, store: Path, inputs: str) -> list[Mount]:
    """Put ccache in front of the compilers, with its files in `store`.

    `inputs` stands for all that changes a compiler's output and is not in its command or source.
    """
    mounts = [Mount(store, _COMPILE_CACHE, writable=True)]
    for name in ("gcc", "g++"):
        driver = f"/{resolve_inside(root.path, f'/usr/bin/{name}').relative_to(root.path)}"
        values = {"driver": EMULATED + driver, "store": _COMPILE_CACHE, "inputs": inputs}
        _write_shim(scratch, name, "ccache.sh", values, [])
        mounts.append(Mount(scratch / name, driver))
    return mounts


def _mounts(root: Root, shims: Path, places: Mapping[str, str]) -> list[Mount]:
    return [Mount(root.path, EMULATED), *(Mount(shims / n, place) for n, place in places.items())]


def _judge(roots: Roots, root: Root, shims: Path) -> _Verdict:
    places, wary = _write_shims(roots, root, shims, wary=False), False
    expected = _build_samples(roots, root, [])
    caveat = ""
    while places:
        actual = _build_samples(roots, root, _mounts(root, shims, places))
        if expected and actual == expected:
            break
        differing = [name for name in expected if expected[name] != actual.get(name)]
        difference = f"The suite's cross compiler gives other code ({', '.join(differing)})"
        if "ld" in places and differing and all(name.endswith(".so") for name in differing):
            # Linking is a small part of a build, so this is not worth a warning in each.
            suspects = ["ld"]
        elif not wary and differing and not any("plain" in name for name in differing):
            # One of the two has a fix to stack protection. Only the native one may do that work.
            wary = True
            _write_shims(roots, root, shims, wary=wary)
            suspects = ["lto1"]
            caveat = (
                f"{difference} when it protects the stack, as setuptools asks. That is emulated"
            )
        else:
            suspects = [tool for tool in places if tool in _COMPILERS] or list(places)
            caveat = f"{difference}, so compiling is emulated"
        places = {tool: place for tool, place in places.items() if tool not in suspects}
    return _Verdict(places, caveat)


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


def _write_shims(roots: Roots, root: Root, shims: Path, *, wary: bool) -> dict[str, str]:
    """Write a stand-in for each tool that both sides have, and say where each goes."""
    assert root.tools
    triplet = root.platform.triplet
    places = {}
    for tool, language in _COMPILERS.items():
        native = _find(root.path, "", f"usr/lib*/gcc/{triplet}/*/{tool}")
        cross = _find(root.tools, HOST_TOOLS, f"lib*/gcc-cross/{triplet}/*/{tool}")
        if native and cross:
            includes, ident = _native_habits(roots, root, native, cross, language)
            values = {"cross": cross, "emulated": EMULATED + native, "ident": ident}
            values["wary"] = "yes" if wary else ""
            _write_shim(shims, tool, "compiler.sh", values, includes)
            places[tool] = native
    assembler, linker = f"bin/{triplet}-as", f"bin/{triplet}-ld.bfd"
    if _find(root.tools, "", assembler) and _find(root.path, "", f"usr/{assembler}"):
        put_file(shims, "as", resolve_inside(root.tools, assembler).read_bytes(), 0o755)
        plugin = _find(root.tools, HOST_TOOLS, f"lib*/gcc-cross/{triplet}/*/liblto_plugin.so")
        values = {"cross": f"{HOST_TOOLS}/{linker}", "emulated": f"{EMULATED}/usr/{linker}"}
        _write_shim(shims, "ld", "linker.sh", values | {"plugin": plugin}, [])
        places |= {"as": f"/usr/{assembler}", "ld": f"/usr/{linker}"}
    return places


def _native_habits(
    roots: Roots, root: Root, native: str, cross: str, language: str | None
) -> tuple[list[str], str]:
    """Flags that give `cross` the native include path, and the native signature if it differs."""
    with roots.cache.scratch("probe") as output, roots.view(root, output) as spec:
        flags = f"-quiet -imultiarch {root.platform.triplet} /dev/null -o -"
        native, cross = (path.replace("lto1", "cc1") for path in (native, cross))
        script = f"{native} -v {flags}; {cross} {flags}"
        text = "\n".join(check_tool(roots.engine, spec, ["sh", "-c", script]))
    idents = re.findall(r'\.ident\t(".*")', text)
    ident = idents[0] if len(set(idents)) > 1 else ""
    if not language:
        return [], ident
    folders = re.findall(r"^ (/\S+)$", text, re.MULTILINE)
    # An empty sysroot drops the cross compiler's own folders but, unlike -nostdinc, keeps
    # stdc-predef.h. The first -idirafter folders come exactly where the standard ones did.
    return ["-isysroot", "/nonexistent", *(f"-idirafter{folder}" for folder in folders)], ident


def _find(folder: Path, mounted_at: str, pattern: str) -> str:
    found = sorted(folder.glob(pattern))
    return f"{mounted_at}/{found[-1].relative_to(folder)}" if found else ""


def _write_shim(
    shims: Path, tool: str, template: str, values: Mapping[str, str], includes: list[str]
) -> None:
    words = {name: shlex.quote(value) for name, value in values.items()}
    words["includes"] = shlex.join(includes)
    text = re.sub(r"@(\w+)@", lambda name: words[name[1]], (_SHIMS / template).read_text())
    put_file(shims, tool, text, 0o755)
