"""The compiled modules of a release's own Linux wheels, to hold ours against."""

from contextlib import suppress

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure
from builder.index.finder import Finder
from builder.sources.sdist import Sdist
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import compiled_modules

_LARGEST_WORTH_FETCHING = 60 * 10**6


def published_modules(finder: Finder, cache: Cache, sdist: Sdist) -> list[str]:
    """List the compiled modules of the release's closest manylinux wheel.

    Return an empty list if none can be fetched: the comparison is only advice.
    """
    if sdist.source.url is None:
        return []
    key = digest(sdist.source.sha256, finder.platform)
    modules = cache.load("published-modules", key, list[str])
    if modules is None:
        with suppress(BuildFailure):
            modules = _fetch(finder, sdist)
            cache.save("published-modules", key, modules)
    return modules or []


def _fetch(finder: Finder, sdist: Sdist) -> list[str]:
    python = "cp" + finder.platform.python_series.replace(".", "")
    links = [
        link
        for link in finder.links(sdist.name, remember=True)
        if link.is_wheel
        and "-cp3" in link.filename
        and "manylinux" in link.filename
        and link.version(sdist.name) == sdist.version
        and (link.size or 0) <= _LARGEST_WORTH_FETCHING
    ]
    if not links:
        return []
    # The nearer a wheel's machine and Python are to ours, the fewer of its modules are its own.
    wishes = (finder.platform.machine, "aarch64", f"-{python}-")
    link = max(links, key=lambda link: [wish in link.filename for wish in wishes])
    path = finder.fetcher.download(link.url, hashes=link.hashes, limit=_LARGEST_WORTH_FETCHING)
    with open_wheel(path, link.filename, finder.settings) as wheel:
        # mypyc's shared library has a hash in its name, which differs from build to build.
        return sorted(name for name in compiled_modules(wheel.names) if "__mypyc" not in name)
