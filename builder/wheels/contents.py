"""The modules and commands that a wheel has, and what its code imports."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from posixpath import basename

from packaging.requirements import Requirement

from builder.index.filenames import parse_requirement
from builder.util.python_source import parse_python
from builder.wheels.archive import WheelArchive

_IN_SITE_PACKAGES = r"(?:[^/]+\.data/(?:plat|pure)lib/)?"
_PYTHON_FILE = re.compile(rf"{_IN_SITE_PACKAGES}((?:\w+/)*?\w+)(?:/__init__)?\.py")
_COMPILED_FILE = re.compile(
    rf"{_IN_SITE_PACKAGES}(?P<file>(?P<path>(?:\w+/)*\w+)(?P<abi>\.abi3t?|\.cpython-[\w-]+)?\.so)"
)
_TOP_LEVEL = re.compile(rf"{_IN_SITE_PACKAGES}([^/.-]*)")
_READ_AT_START = re.compile(
    rf"{_IN_SITE_PACKAGES}([^/]*\.(pth|start)$|(site|user)customize\b)|[^/]+\.data/data/(lib|pyvenv)"
)
_NOT_THE_PACKAGES_OWN = re.compile(r"(^|/)(tests?|testing|examples?|docs?|_?vendor(ed)?|extern)/")
_NOT_THE_LIBRARY = re.compile(
    r"(^|\.)(tests?|testing|conftest|__main__)(\.|$)|^(docs?|examples?|benchmarks?|setup)(\.|$)"
)
_SCRIPTS = re.compile(r"^\[(?:console|gui)_scripts\]\s*$((?:\n(?!\[).*)*)", re.MULTILINE)
# One that names an extra, in brackets, works only with that extra.
_ENTRY_POINT = re.compile(r"= *([\w.]+) *: *([\w.]+)\s*$", re.MULTILINE)
_LARGEST_SOURCE = 2 * 10**6
_MOST_MODULES = 200


@dataclass(frozen=True)
class Importable:
    """What to import, to show that a wheel works."""

    main: tuple[str, ...]
    """The outermost modules that are named like the distribution."""
    outermost: tuple[str, ...]
    """Those with no module above them, the main ones first."""
    inner_extensions: tuple[str, ...]
    """They show most faults, and a package may import its own only when they are used."""


def python_modules(names: Iterable[str]) -> set[str]:
    """Return the dotted names of the members that are Python modules."""
    return {match[1].replace("/", ".") for match in map(_PYTHON_FILE.fullmatch, names) if match}


def compiled_modules(names: Iterable[str]) -> dict[str, str]:
    """Map the members that are named like extension modules to their files in site-packages."""
    return {
        match["path"].removesuffix("/__init__").replace("/", "."): match["file"]
        for match in filter(None, map(_COMPILED_FILE.fullmatch, names))
        if match["abi"] or not basename(match["path"]).startswith("lib")
    }


def top_level_name(path: str) -> str:
    """Return `demo` for a member such as `demo/x.py`, `demo.libs/x.so` or `Demo-1.dist-info/X`."""
    match = _TOP_LEVEL.match(path)
    return match[1].lower() if match else ""


def runs_at_start(names: Iterable[str]) -> bool:
    """Say whether a wheel has a file that Python reads as it starts."""
    return any(map(_READ_AT_START.match, names))


def importable(project: str, names: Collection[str]) -> Importable:
    compiled = compiled_modules(names)
    modules = {*compiled, *python_modules(names)}
    wanted = sorted(name for name in modules if not _NOT_THE_LIBRARY.search(name))
    outermost = [name for name in wanted if modules.isdisjoint(_parents(name))]
    main = [name for name in outermost if is_named_like(name, project) and name[0] != "_"]
    inner = sorted({*wanted} & {*compiled} - {*outermost})
    outermost.sort(key=lambda name: name not in main)
    return Importable(tuple(main), tuple(outermost[:_MOST_MODULES]), tuple(inner[:_MOST_MODULES]))


def is_named_like(module: str, project: str) -> bool:
    """Say whether two names differ only as `yaml` and `PyYAML` do."""
    one, other = (re.sub(r"^py(thon)?|py(thon)?$", "", _letters(n)) for n in (module, project))
    return one == other


def commands(wheel: WheelArchive) -> list[str]:
    """List the entry points of a wheel's commands, as `MODULE:FUNCTION`."""
    if (name := f"{wheel.dist_info}/entry_points.txt") not in wheel.names:
        return []
    text = wheel.read(name, _LARGEST_SOURCE).decode(errors="replace")
    found = _ENTRY_POINT.findall("\n".join(_SCRIPTS.findall(text)))
    return list(dict.fromkeys(map(":".join, found)))[:_MOST_MODULES]


def requirements(wheel: WheelArchive) -> list[Requirement]:
    """List a wheel's valid requirements, those of its extras included."""
    lines = map(str, wheel.metadata.get_all("Requires-Dist", []))
    return list(filter(None, map(parse_requirement, lines)))


def library_stem(filename: str) -> str:
    """Return `openblas` for `libopenblas.so.0`, and for `libscipy_openblas64_-56d6093b.so`."""
    stem = re.sub(r"^lib(scipy_)?|(-[0-9a-f]{8}.*)?\.so.*", "", filename)
    return re.sub(r"(64_)?p?-r\d.*|64_$", "", stem)


def imported_modules(wheel: WheelArchive) -> set[str]:
    """Return every dotted name that an import statement in the wheel's own code may mean."""
    found: set[str] = set()
    for name, source in sources(wheel):
        folders = name.split("/")[:-1]
        for node in ast.walk(parse_python(source)):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                above = folders[: len(folders) + 1 - node.level] if node.level else []
                base = ".".join(filter(None, [*above, node.module]))
                found.update([base, *(f"{base}.{alias.name}" for alias in node.names)])
    return found


def sources(wheel: WheelArchive) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the source of each Python file that is the package's own code."""
    for name in wheel.names:
        if name.endswith(".py") and not _NOT_THE_PACKAGES_OWN.search(name):
            yield name, wheel.read(name, _LARGEST_SOURCE)


def _letters(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())


def _parents(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module
