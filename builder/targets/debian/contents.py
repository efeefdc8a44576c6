"""Which Debian package has a header, library or program, by the suite's Contents index."""

import mmap
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

_MOST_HITS = 5000
# A name that many unrelated packages use, such as config.h, identifies none of them.
_TOO_COMMON = 6
_NEVER = re.compile(
    r"-cross$|^lib(32|64|x32)|^lib[hs]f(gcc|stdc|atomic|gomp|asan|ubsan|gfortran|objc|go\d|gphobos)"
    r"|mingw|^(lib)?(pypy|python)\d|wine|^android-"
)


@dataclass(frozen=True)
class Provider:
    package: str
    path: str
    detour: str = ""
    """The folder that has the file, if a compiler would not look there unasked."""


class Contents:
    def __init__(
        self, index: Path, triplet: str, own_name: Callable[[str], str | None] = str
    ) -> None:
        """Where `index` is another suite's, `own_name` gives a package's name here, if any."""
        self._index = index
        self._own_name = own_name
        self._arch = f"(?:{re.escape(triplet)}/)?"

    def providers(self, kind: str, name: str) -> list[Provider]:
        """List the packages that have `name`, best first. `kind` is a category, or `module`."""
        for needle, pattern in self._searches(kind, name):
            if found := self._find(needle, pattern, name, is_python=kind == "module"):
                named = ((each, self._own_name(each.package)) for each in found)
                return [replace(each, package=own) for each, own in named if own]
        return []

    def _searches(self, kind: str, name: str) -> Iterator[tuple[str, str]]:
        """A quick fixed string and then a pattern for the whole path, likeliest first."""
        lib = f"(?:usr/)?lib/{self._arch}"
        plain = re.escape(name)
        match kind:
            case "header":
                yield f"/{name} ", f"usr/include/{self._arch}{plain}"
                folders = f"(?P<detour>usr/include/{self._arch}[^/]+|{lib}[^/]+/include)"
                yield f"/{name} ", f"{folders}/{plain}"
            case "library":
                for suffix in (".so", ".a"):
                    yield f"/lib{name}{suffix} ", f"{lib}(?:[^/]+/)?lib{plain}{re.escape(suffix)}"
            case "soname":
                yield f"/{name} ", f"{lib}(?:[^/]+/)?{plain}"
            case "any-soname":
                yield f"/lib{name}.so.", f"{lib}lib{plain}\\.so\\.\\d+"
            case "pkg-config":
                yield f"/{name}.pc ", f"(?:{lib}|usr/share/)(?:[^/]+/)?pkgconfig/{plain}\\.pc"
                yield f"/{name.lower()}.pc ", ".*/pkgconfig/[^/]+"
            case "program":
                yield f"bin/{name} ", f"(?:usr/)?s?bin/{plain}"
                # Such as swig4.0 or gfortran-12, which get the plain name as an alternative.
                yield f"bin/{name}", f"usr/bin/{plain}[-.]?[\\d.]+"
            case "module":
                folder = r"usr/lib/python3[.\d]*/(?:dist-packages|lib-dynload)"
                yield f"-packages/{name}", f"{folder}/{plain}[./].*"
                yield f"/_{name.lstrip('_')}.cpython", f"{folder}/[^/]+"
            case "cmake":
                yield f"/{name}Config.cmake ", ".*"
                yield f"/{name.lower()}-config.cmake ", ".*"
                yield from self._searches("prose", name)
            case "prose":
                yield from self._guesses(name)

    def _guesses(self, name: str) -> Iterator[tuple[str, str]]:
        if name.endswith("-dev"):
            yield f"/{name}\n", ".*"
        elif name.endswith((".h", ".hpp")):
            yield from self._searches("header", name)
        elif name.endswith("config"):
            yield from self._searches("program", name)
        else:
            stem = re.sub(r"^lib|\.so[.\d]*$", "", name.lower())
            yield from self._searches("pkg-config", f"lib{stem}")
            yield from self._searches("pkg-config", stem)
            yield f"/lib{stem.replace('_', '-')}-dev\n", ".*"
            yield from self._searches("library", stem)
            yield from self._searches("header", f"{stem}.h")
            yield from self._searches("program", stem)

    def _find(self, needle: str, pattern: str, name: str, *, is_python: bool) -> list[Provider]:
        found: dict[str, Provider] = {}
        for line in self._lines_with(needle):
            path, _, owners = line.rpartition(" ")
            if match := re.fullmatch(pattern, path.strip()):
                detour = match.groupdict().get("detour")
                for package in (owner.rpartition("/")[2] for owner in owners.split(",")):
                    if not (package.endswith("-dbg") if is_python else _NEVER.search(package)):
                        provider = Provider(package, match[0], f"/{detour}" if detour else "")
                        found.setdefault(package, provider)
        if len(found) > _TOO_COMMON and "(?P<detour>" in pattern:
            return []
        return sorted(found.values(), key=lambda provider: _rank(provider, name))

    def _lines_with(self, needle: str) -> Iterator[str]:
        if not self._index.stat().st_size:
            return
        with (
            self._index.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text,
        ):
            end = 0
            for _ in range(_MOST_HITS):
                if (at := text.find(needle.encode(), end)) < 0:
                    return
                if (end := text.find(b"\n", at + 1)) < 0:
                    end = len(text)
                yield text[text.rfind(b"\n", 0, at) + 1 : end].decode(errors="replace")


def _rank(provider: Provider, name: str) -> tuple[object, ...]:
    stem = re.sub(r"^lib|[-_.].*", "", name.lower().partition("/")[0])
    package = provider.package
    return (
        provider.path.removeprefix("usr/").count("/"),  # /lib is /usr/lib, however it is spelt.
        stem not in package,
        # Where Debian builds a library several ways, this is the way that upstream assumes.
        not re.search("openssl|pthread", package),
        len(package),
        package,
    )
