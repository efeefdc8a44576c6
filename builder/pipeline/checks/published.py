"""What a release's own wheels hold, to hold ours against."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from posixpath import basename

import msgspec

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure
from builder.index.finder import Finder
from builder.index.links import Link
from builder.sources.sdist import Sdist
from builder.wheels.archive import WheelArchive, open_wheel
from builder.wheels.contents import compiled_modules, library_stem, python_modules

_LARGEST_WORTH_FETCHING = 60 * 10**6
# These come with a compiler, and say nothing of what a wheel can do.
_OF_THE_TOOLCHAIN = {"atomic", "gcc_s", "gfortran", "gomp", "omp", "quadmath", "stdc++"}


class Published(msgspec.Struct, frozen=True):
    compiled_modules: tuple[str, ...] = ()
    python_modules: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """The stems of those that it carries and that its extensions link to."""


def published_wheel(finder: Finder, cache: Cache, sdist: Sdist) -> Published | BuildFailure:
    """Describe the release's closest manylinux or pure wheel.

    Describe an empty one if there is none to compare with. Return a failure that may pass.
    """
    if sdist.source.url is None:
        return Published()
    key = digest(sdist.source.sha256, finder.platform)
    published = cache.load("published-contents", key, Published)
    if published is None:
        try:
            published = _fetch(finder, cache, sdist)
        except BuildFailure as failure:
            return failure if failure.cause.transient and not failure.permanent else Published()
        cache.save("published-contents", key, published)
    return published


def _fetch(finder: Finder, cache: Cache, sdist: Sdist) -> Published:
    links = [
        link
        for link in finder.links(sdist.name, remember=True)
        if _is_comparable(link) and link.version(sdist.name) == sdist.version
    ]
    if not links:
        return Published()
    # The nearer a wheel's machine and Python are to ours, the fewer of its modules are its own.
    wishes = ("manylinux", finder.platform.machine, "aarch64", f"-{finder.platform.python_abi}-")
    link = max(links, key=lambda link: [wish in link.filename for wish in wishes])
    path = finder.fetcher.download(link.url, hashes=link.hashes, limit=_LARGEST_WORTH_FETCHING)
    with open_wheel(path, link.filename, finder.settings) as wheel:
        # mypyc's shared library has a hash in its name, which differs from build to build.
        compiled = (name for name in compiled_modules(wheel.names) if "__mypyc" not in name)
        return Published(
            compiled_modules=tuple(sorted(compiled)),
            python_modules=tuple(sorted(python_modules(wheel.names))),
            libraries=tuple(sorted(set(_libraries(wheel, cache)) - _OF_THE_TOOLCHAIN)),
        )


def _is_comparable(link: Link) -> bool:
    fits = re.search(r"-(cp3|py3).*manylinux.*\.whl$|py3-none-any\.whl$", link.filename)
    # piwheels' wheels are not the release's own.
    return bool(fits) and not link.optional and (link.size or 0) <= _LARGEST_WORTH_FETCHING


def _libraries(wheel: WheelArchive, cache: Cache) -> Iterator[str]:
    carried = {basename(name) for name in wheel.names if re.search(r"\.libs/[^/]+$", name)}
    extensions = (name for name in wheel.names if compiled_modules([name]))
    for name in extensions if carried else ():
        from builder.wheels.elf import read_elf

        with cache.scratch("elf") as folder, tempfile.TemporaryFile(dir=folder) as copy:
            with wheel.open(name) as member:
                shutil.copyfileobj(member, copy)
            elf = read_elf(copy)
        yield from map(library_stem, carried.intersection(elf.needed if elf else ()))
