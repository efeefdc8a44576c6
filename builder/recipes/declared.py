"""What a source says that it needs, read as data."""

import ast
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from builder.index.filenames import parse_requirement
from builder.util.files import read_start, walk
from builder.util.python_source import parse_python
from builder.util.text import decode

_BUILD_TOOLS = {
    *("cffi", "cmake", "cython", "ninja", "numpy", "packaging", "pbr", "pip", "pkgconfig"),
    *("pybind11", "scikit-build", "setuptools", "setuptools-rust", "setuptools-scm"),
    *("six", "toml", "tomli", "wheel"),
}
# Imports that build scripts are known for, where the distribution has another name.
_DISTRIBUTIONS = {
    "google": "protobuf",
    "git": "gitpython",
    "PIL": "pillow",
    "skbuild": "scikit-build",
}
_LISTS_REQUIREMENTS = re.compile(r"(?i)requi|depend|deps|reqs")
_REQUIREMENTS_FILE = re.compile(
    r"[^/]*requirements[^/]*\.(txt|in)|requirements/[^/]+\.(txt|in)"
    r"|(src/)?[^/]+\.egg-info/requires\.txt"
)
_EXTERNAL = re.compile(
    r"(?:dep|pkg):(?:generic|github/[^/]+|virtual/\w+)/([\w.+-]{2,})[^;]*(?:;(.*))?"
)
_VIRTUAL = {"fortran": "gfortran", "blas": "openblas", "lapack": "openblas"}
_LARGEST_FILE = 10**6
_UNREADABLE = (ValueError, SyntaxError, RecursionError, MemoryError, AttributeError, TypeError)


@dataclass(frozen=True)
class Declared:
    """What an unpacked sdist names, and has."""

    on_an_index: frozenset[str]
    elsewhere: frozenset[str]
    """Projects that it takes from a URL, a path or an index of its own."""
    files: tuple[str, ...]
    external: tuple[str, ...]
    """The libraries and programs in its `[external]` table (PEP 725)."""
    probed: tuple[str, ...]
    """The `*-config` programs that setup.py names, and the libraries that it asks ldconfig for."""
    generated: tuple[str, ...]
    """The C and C++ files that Cython made from a `.pyx` file beside them."""

    @classmethod
    def read(cls, source: Path, markers: Mapping[str, str]) -> Self:
        """Read a source's requirements as data. None of its code runs."""
        entries = (entry for entry in walk(source) if entry.is_file(follow_symlinks=False))
        files = tuple(str(Path(entry.path).relative_to(source)) for entry in entries)
        texts: list[str] = []
        for name in files:
            with suppress(*_UNREADABLE):
                texts.extend(_requirements_in(name, source / name))
        named = list(filter(None, (parse_requirement(text.strip()) for text in texts)))
        elsewhere = frozenset(canonicalize_name(each.name) for each in named if each.url)
        return cls(
            on_an_index=frozenset(canonicalize_name(each.name) for each in named) - elsewhere,
            elsewhere=elsewhere,
            files=files,
            external=tuple(_external(source / "pyproject.toml", markers)),
            probed=tuple(_probed(source / "setup.py")),
            generated=tuple(_generated(source, files)),
        )

    def distribution_for(self, module: str) -> str | None:
        """Return the distribution to install for `module`, if there is one to trust.

        Anyone can publish a project under a module's name. So only those are trusted that the
        source names itself, and a few well-known build tools.
        """
        name = canonicalize_name(_DISTRIBUTIONS.get(module, module))
        spellings = (name, f"python-{name}", f"py{name}")
        if self.elsewhere.intersection(spellings):
            return None
        if declared := [each for each in spellings if each in self.on_an_index]:
            return declared[0]
        return name if name in _BUILD_TOOLS else None

    def folder_with(self, module: str) -> str | None:
        """Return the folder in which the source has `module` itself."""
        pattern = re.compile(rf"(?:(.*)/)?{re.escape(module)}(?:/__init__)?\.py")
        folders = [match[1] or "." for match in map(pattern.fullmatch, self.files) if match]
        return min(folders, key=len, default=None)


def _text(path: Path) -> str:
    return decode(read_start(path, _LARGEST_FILE))


def _external(pyproject: Path, markers: Mapping[str, str]) -> Iterator[str]:
    with suppress(*_UNREADABLE):
        table = tomllib.loads(_text(pyproject)).get("external", {})
        for key in ("build-requires", "host-requires"):
            for match in filter(None, map(_EXTERNAL.match, table.get(key, []))):
                if not match[2] or Marker(match[2]).evaluate(markers):
                    yield _VIRTUAL.get(match[1], match[1])


def _probed(setup_py: Path) -> Iterator[str]:
    text = _text(setup_py)
    yield from dict.fromkeys(re.findall(r"""["'](?!pkg)([\w+.-]+[-_]config)["' ]""", text))
    for line in re.findall(r".*(?:ldconfig|find_library).*", text):
        names = re.findall(r"""\blib[\w+-]{2,}|(?<=find_library\(["'])[\w+.-]+""", line)
        yield from names


def _generated(source: Path, files: Sequence[str]) -> Iterator[str]:
    for stem in (name.removesuffix(".pyx") for name in files if name.endswith(".pyx")):
        for name in (f"{stem}.c", f"{stem}.cpp"):
            if _text(source / name).startswith("/* Generated by Cython"):
                yield name


def _requirements_in(name: str, path: Path) -> Iterator[str]:
    text = partial(_text, path)
    if name == "PKG-INFO":
        yield from re.findall(r"^Requires-Dist:(.*)", text().partition("\n\n")[0], re.MULTILINE)
    elif name == "pyproject.toml":
        yield from _in_pyproject(tomllib.loads(text()))
    elif name == "setup.py":
        yield from _in_setup_py(text())
    elif name == "setup.cfg":
        for value in re.findall(r"^\w+_requires? *[=:](.*(?:\n[ \t].*)*)", text(), re.MULTILINE):
            yield from value.splitlines()
    elif _REQUIREMENTS_FILE.fullmatch(name):
        yield from (re.split(r"\s(?:#|--|\\)", line)[0] for line in text().splitlines())


def _in_pyproject(document: dict[str, Any]) -> Iterator[str]:
    project, tools = document.get("project", {}), document.get("tool", {})
    yield from (f"{name} @ file:" for name in tools.get("uv", {}).get("sources", {}))
    for name, entry in tools.get("poetry", {}).get("dependencies", {}).items():
        own_source = isinstance(entry, dict) and entry.keys() & {"git", "path", "url", "source"}
        yield f"{name} @ file:" if own_source else name
    lists = (
        project.get("dependencies", []),
        *project.get("optional-dependencies", {}).values(),
        *document.get("dependency-groups", {}).values(),
    )
    yield from (text for texts in lists for text in texts if isinstance(text, str))


def _in_setup_py(text: str) -> Iterator[str]:
    """Yield the strings in each list that is given a name such as `install_requires`."""
    for node in ast.walk(parse_python(text)):
        match node:
            case ast.keyword(str(name), value) | ast.Assign([ast.Name(name)], value):
                named = [(name, value)]
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                named = [(str(k.value), v) for k, v in pairs if isinstance(k, ast.Constant)]
            case _:
                continue
        for name, value in named:
            if _LISTS_REQUIREMENTS.search(name):
                lists = (each for each in ast.walk(value) if isinstance(each, ast.List | ast.Tuple))
                items = (item for each in lists for item in each.elts)
                yield from (str(item.value) for item in items if isinstance(item, ast.Constant))
