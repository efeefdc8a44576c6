"""What Debian says that a Python project needs, where Debian has packaged it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from builder.machines import Machine

# Debian's lists also hold what only its tests, documents and packaging need.
_FOR_BUILDING = re.compile(
    r"(?!(lib)?(python|pypy|rust-)|.*(pybind11|autotools|dpkg)-dev).*-dev"
    r"|autoconf|automake|bison|flex|gfortran|libtool|m4|protobuf-compiler|ragel|swig"
)
_LIBRARY = re.compile(r"lib(?!js-|python|c6|gcc|stdc)[a-z0-9.+-]*\d(t64|[a-z]|v5)?")
_ONLY_FOR_CHECKS = re.compile(r"<[^>]*!no(check|doc)")


@dataclass(frozen=True)
class DebianProject:
    package: str
    to_build: tuple[str, ...]
    """The libraries and tools among its source package's Build-Depends."""
    to_run: tuple[str, ...]
    """The libraries among its Depends."""


def find_project(relations: Path, project: str, machine: Machine) -> DebianProject | None:
    """Look a project up by its normalised name, in the file that `Apt.relations` gives."""
    text = relations.read_text(errors="replace")
    bare = re.sub(r"^python3?-|^py-?|-python$", "", project)
    for package in dict.fromkeys((f"python3-{project}", f"python3-{bare}")):
        name = re.escape(package).replace(r"\-", "[-.]")
        if binary := re.search(rf"\nPackage: {name}\n(?:Depends: (.*))?", text):
            source = re.search(rf"\nBinary: (?:.*, )?{name}(?:,.*)?((?:\nBuild-.*)*)\n", text)
            fields = re.sub(r"\nBuild-[\w-]+:", ",", source[1]) if source else ""
            return DebianProject(
                package,
                tuple(filter(_FOR_BUILDING.fullmatch, _names(fields, machine))),
                tuple(filter(_LIBRARY.fullmatch, _names(binary[1] or "", machine))),
            )
    return None


def _names(field: str, machine: Machine) -> Iterator[str]:
    """Yield the first alternative of each relation that holds for a build on `machine`."""
    for relation in field.split(","):
        first = relation.partition("|")[0]
        name = re.match(r"\s*([a-z0-9.+-]+)", first)
        if name and not _ONLY_FOR_CHECKS.search(first) and _applies(first, machine):
            yield name[1]


def _applies(relation: str, machine: Machine) -> bool:
    """Read a restriction such as `[linux-any]` or `[!armel !armhf]`."""
    if not (restriction := re.search(r"\[(.*)\]", relation)):
        return True
    own = {machine.architecture, f"any-{machine.architecture}", f"any-{machine.family}"}
    is_listed = not {*own, "linux-any"}.isdisjoint(restriction[1].replace("!", "").split())
    return is_listed != ("!" in restriction[1])
