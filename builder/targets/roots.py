"""Roots. Each is a function of a lock, made from hard links into unpacked packages."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from builder.cache.store import Cache, digest
from builder.events import Emit, Progress
from builder.machines import Machine, host_machine
from builder.platforms import Platform
from builder.records.model import DebianPackage
from builder.sandbox.emulation import host_architecture
from builder.sandbox.guest_view import GUEST_SOURCES, guest_view
from builder.sandbox.protocol import GUEST_CODE, Engine, Limits, Mount, SandboxSpec
from builder.sandbox.session import check_tool
from builder.targets import configure, start_files
from builder.targets.configure import BUILD, DIST_PACKAGES, DPKG, HOST_TOOLS, SHIMS, VENDOR
from builder.targets.debian.debs import Debs
from builder.targets.debian.locks import RUST_SOURCES, Packages
from builder.targets.host_speed.relocate import relocate
from builder.targets.pythons import archive as python_archive
from builder.targets.pythons.interpreter import Interpreter
from builder.util.trees import link_tree, make_folder, put_file, resolve_inside

# Raise these when the same lock would give another tree.
_LAYOUT = 2
_TOOLS_LAYOUT = 5

_OTHER_WORD_SIZE = "-32"
_32_BIT_PROGRAMS = (
    *("usr/bin/python3.*", "usr/bin/*-as", "usr/bin/*-ld.bfd"),
    *(f"usr/lib*/gcc-cross/*/*/{name}" for name in ("cc1*", "f951", "lto1", "liblto_plugin.so")),
)


@dataclass(frozen=True)
class Root:
    path: Path
    lock: Packages
    platform: Platform
    tools: Path | None
    """Programs for the host, ready to run from HOST_TOOLS."""

    @property
    def python(self) -> Interpreter:
        return Interpreter.of(self.platform)

    @property
    def host_python(self) -> str | None:
        """The same Python for the host, as a guest that has the tools names it."""
        program = among_tools(self.python.path)
        return f"{HOST_TOOLS}/{program}" if self.tools and (self.tools / program).exists() else None

    def program(self, name: str) -> str:
        """Return the file that `/usr/bin/NAME` leads to, as a guest names it."""
        return f"/{resolve_inside(self.path, f'/usr/bin/{name}').relative_to(self.path)}"


def lock_digest(lock: Sequence[DebianPackage]) -> str:
    return digest([package.sha256 for package in lock])


def same_release(ours: Sequence[DebianPackage], theirs: Sequence[DebianPackage]) -> set[str]:
    """Name the packages that two architectures have from the same source."""
    releases = [{(p.name, p.version.partition("+b")[0]) for p in lock} for lock in (ours, theirs)]
    return {name for name, _ in releases[0] & releases[1]}


def root_prefix(platform: Platform) -> str:
    """How the cache's keys begin for all roots of one target."""
    return f"{digest(platform):.12}-"


def same_word_size(program: str, platform: Platform) -> str:
    """Name the build of a host's program that has the target's word size. It may not exist."""
    return program if platform.hardware.bits == host_machine().bits else program + _OTHER_WORD_SIZE


def _take_32_bit(package: Path, narrow: Machine, tools: Path) -> None:
    """Take a 32-bit package's libraries, and its programs beside their 64-bit namesakes."""
    for libraries in package.glob(f"**/lib/{narrow.triplet}"):
        link_tree(libraries, tools, f"/usr/lib/{libraries.name}")
    for modules in package.glob("usr/lib/python3.*/lib-dynload"):
        link_tree(modules, tools, f"/{modules.relative_to(package)}")
    for pattern in _32_BIT_PROGRAMS:
        for path in package.glob(pattern):
            name = str(path.relative_to(package))
            content = resolve_inside(package, name).read_bytes()
            put_file(tools, name + _OTHER_WORD_SIZE, content, 0o755)


class Roots:
    def __init__(
        self,
        cache: Cache,
        debs: Debs,
        engine: Engine,
        platform: Platform,
        limits: Limits,
        python: Path | None = None,
    ) -> None:
        """`python` is the platform's Python archive, unpacked."""
        # Roots serve every build, so no one build's time or disk space bounds their making.
        self._limits = replace(limits, seconds=math.inf, disk=sys.maxsize)
        self.cache = cache
        self.engine = engine
        self.debs = debs
        self._python = python
        self._platform = platform

    def root(self, lock: Packages, tools: Path | None, emit: Emit, *, plain: bool = False) -> Root:
        """Return the root of a lock. Unless it is `plain`, it is adjusted so that builds repeat."""

        def make(folder: Path) -> None:
            trees = self.debs.unpacked(lock, "Fetching the target's packages", emit)
            emit(Progress("Assembling the root"))
            own = {package.name: tree for package, tree in zip(lock, trees, strict=True)}
            older = self._platform.start_files
            others = [own.pop(n) for n in list(own) if older and n.endswith(f"-{older}-cross")]
            if self._platform.own_rust_triple:  # Only the standard library's build reads it.
                own = {name: tree for name, tree in own.items() if name not in RUST_SOURCES}
            configure.assemble(folder, own, self._platform)
            if self._python:
                python_archive.install(self._python, folder, self._platform)
            configure.add_own_files(folder, self._platform, plain=plain)
            root = Root(folder, lock, self._platform, tools)
            self._index_libraries(root)
            if others:
                self._replace_start_files(root, others)
            self._compile_standard_library(root)
            if plain and not self._python:
                self._compile_debians_modules(root)

        self.cache.keep(package.sha256 for package in lock)  # The record will pin them.
        files = configure.own_files(self._platform, plain=plain)
        inputs = digest(_LAYOUT, lock_digest(lock), files, *["plain"] * plain)
        key = root_prefix(self._platform) + inputs
        return Root(self.cache.tree("roots", key, make), lock, self._platform, tools)

    def host_tools(self, lock: Packages, emit: Emit, others: Mapping[str, Path]) -> Path:
        """Return the `/usr` of some packages for the host, with `others` of the cache's trees."""

        def make(folder: Path) -> None:
            twin = self._platform.twin
            configure.merge_usr(folder, "lib64")
            trees = self.debs.unpacked(lock, "Fetching host-speed tools", emit)
            for package, tree in zip(lock, trees, strict=True):
                if twin and package.architecture == twin.architecture != host_architecture():
                    _take_32_bit(tree / "data", twin, folder)
                else:
                    link_tree(tree / "data", folder)
            for place, tree in others.items():
                link_tree(tree, folder, place)
            relocate(folder / "usr", HOST_TOOLS)
            make_folder(folder / "usr" / Path(SHIMS).name)

        self.cache.keep(package.sha256 for package in lock)
        names = [str(tree.relative_to(self.cache.folder)) for tree in others.values()]
        key = digest(_TOOLS_LAYOUT, lock_digest(lock), names)
        return self.cache.tree("host-tools", key, make) / "usr"

    @contextmanager
    def view(self, root: Root, output: Path, mounts: Sequence[Mount] = ()) -> Iterator[SandboxSpec]:
        """A sandbox for the root's own programs, in which BUILD is `output`."""
        own = [Mount(output, BUILD, writable=True)]
        if root.tools:
            own.append(Mount(root.tools, HOST_TOOLS))
        with self.cache.scratch("guest") as folder:
            yield guest_view(root.path, root.platform, folder, mounts=[*own, *mounts])

    def compile_bytecode(
        self,
        root: Root,
        source: Path,
        installed_at: str,
        output: Path,
        limits: Limits | None = None,
    ) -> None:
        """Compile the modules below `source` into the same places below `output`."""
        # Bytecode is the same on every machine, so the same Python for the host can make it.
        python = root.host_python or root.python.path
        script = [f"{GUEST_CODE}/bytecode.py", VENDOR, installed_at, BUILD]
        with self.view(root, output, [Mount(source, VENDOR)]) as spec:
            # The host's standard library has no bytecode, and the root's is the same code.
            spec = replace(spec, environment={**spec.environment, "PYTHONPATH": root.python.stdlib})
            argv, is_hosts = [python, "-S", *script], bool(root.host_python)
            check_tool(self.engine, spec, argv, limits or self._limits, is_hosts=is_hosts)

    def _index_libraries(self, root: Root) -> None:
        with self.cache.scratch("ldconfig") as output:
            with self.view(replace(root, tools=None), output) as spec:
                ldconfig = ["/usr/sbin/ldconfig", "-X", "-C", f"{BUILD}/ld.so.cache"]
                check_tool(self.engine, spec, ldconfig, self._limits)
            link_tree(output, root.path, "/etc")

    def _replace_start_files(self, root: Root, packages: Sequence[Path]) -> None:
        with self.cache.scratch("start-files") as output:
            start_files.gather(packages, root.path, root.platform.triplet, output)
            with self.view(replace(root, tools=None), output) as spec:
                check_tool(self.engine, spec, ["sh", "-c", start_files.SCRIPT], self._limits)
            link_tree(output, root.path)

    def _compile_standard_library(self, root: Root) -> None:
        folder = root.python.stdlib
        parts = [package for package in root.lock if package.name in root.python.stdlib_packages]
        archive = root.platform.python_archive
        source = archive.sha256 if archive else lock_digest(parts)
        key = digest(source, (GUEST_SOURCES / "sitecustomize.py").read_text())

        def make(output: Path) -> None:
            self.compile_bytecode(root, resolve_inside(root.path, folder), folder, output)

        link_tree(self.cache.tree("bytecode", key, make), root.path, folder)

    def _compile_debians_modules(self, root: Root) -> None:
        """Do as their packages would when they are installed. Under QEMU, it takes much longer."""
        modules = resolve_inside(root.path, DIST_PACKAGES)

        def make(output: Path) -> None:
            self.compile_bytecode(root, modules, DIST_PACKAGES, output)

        if any(modules.rglob("*.py")):
            lists = resolve_inside(root.path, f"{DPKG}/info").glob("*.list")
            owners = {each.stem for each in lists if DIST_PACKAGES.encode() in each.read_bytes()}
            parts = [package for package in root.lock if package.name in owners]
            key = digest(root.python.name, lock_digest(parts))
            link_tree(self.cache.tree("bytecode", key, make), root.path, DIST_PACKAGES)


def among_tools(path: str) -> str:
    """Return the place in a root's host-speed tools of the file that the root has at `path`."""
    return path.removeprefix("/usr").lstrip("/")
