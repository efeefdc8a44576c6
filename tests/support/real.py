"""Real files from the default index, for tests to serve again on loopback."""

import shutil

from packaging.requirements import Requirement

from builder.cache.store import Cache
from builder.index.fetcher import Fetcher
from builder.index.finder import Finder
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target


def real_file(cache_folder, spec, folder, *, sdist=False, target=DEFAULT_TARGET):
    """The wheel for a target, or the sdist, of an exact pin."""
    settings = Settings(cache_dir=cache_folder, no_extra_index=True)
    requirement = Requirement(spec)
    with Cache(cache_folder) as cache, Fetcher(settings, cache) as fetcher:
        finder = Finder(fetcher, settings, load_target(target).platform, {})
        if sdist:
            file = finder.sdist(requirement)
        else:
            file = next(finder.candidates(requirement.name, requirement.specifier))
        return shutil.copy(fetcher.download(file.url, hashes=file.hashes), folder / file.filename)
