"""Gets the sdist for a spec: one function for each kind of source."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from builder import events
from builder.cache.store import Cache, digest
from builder.cache.unpack import unpack
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Phase
from builder.index.candidate import Candidate
from builder.index.fetcher import Fetcher, check_allowed
from builder.index.filenames import project_in
from builder.index.finder import Finder
from builder.index.repositories import UNNAMED, is_repository, parse_repository
from builder.index.urls import filename_of, is_local, path_of, shown, url_of
from builder.records.model import Source
from builder.records.recipe import Recipe
from builder.resolve.requirements_file import read_constraints
from builder.settings import Settings
from builder.sources.folder import guess_identity, pack
from builder.sources.git import fetch_commit
from builder.sources.sdist import Sdist, Spec, expected_identity
from builder.util.text import listed, printable
from builder.util.url_secrets import without_secrets


def fetch_source(
    spec: Spec | Candidate,
    finder: Finder,
    cache: Cache,
    settings: Settings,
    emit: Emit,
    hashes: Collection[str] = (),
) -> Sdist:
    """Put the source of `spec` in the cache. It must have one of `hashes`, if there are any."""
    if isinstance(spec, Requirement):
        spec = looked_into(spec, settings)
    if isinstance(spec, Requirement) and (folder := _folder_of(spec)):
        sdist = fetch_source(folder, finder, cache, settings, emit)
        sdist = replace(sdist, name=expected_identity(spec)[0], version=None, promised=True)
    elif isinstance(spec, Requirement):
        with events.phase(emit, Phase.FIND, spec.name):
            finder.announce(emit)
            constraints = read_constraints(settings.constraint)
            candidate = finder.sdist(spec, constraints=constraints, hashes=hashes, emit=emit)
        sdist = _from_index(candidate, without_secrets(str(spec)), finder, emit)
    elif isinstance(spec, Candidate):
        sdist = _from_index(spec, f"{spec.name}=={spec.version}", finder, emit)
    else:
        with events.phase(emit, Phase.FETCH, expected_identity(spec)[0]):
            emit(events.Processing(printable(str(spec))))
            path = spec.resolve()
            sdist = (
                _from_folder(path, cache, settings, emit)
                if path.is_dir()
                else _from_file(path, cache)
            )
    check_allowed(sdist.archive, sdist.source.filename, sdist.name, hashes)
    return sdist


def looked_into(requirement: Requirement, settings: Settings) -> Requirement:
    """Complete a requirement for a repository where that takes a look at its files.

    One without `NAME @` is named, by its files or else its URL. One for a `#path=` in the
    repository is led to a copy of that file.
    """
    if not is_repository(requirement.url or ""):
        return requirement
    repository = parse_repository(requirement.url or "")
    if requirement.name != UNNAMED and not repository.file:
        return requirement
    with Cache(settings.cache_dir) as cache, Fetcher(settings, cache) as fetcher:
        sha256 = fetch_commit(repository, fetcher, settings).sha256
        last = filename_of(repository.url.rstrip("/").removesuffix(".git"))
        folder = re.sub(r"[^\w-]", "-", last) or "repository"

        def make(tree: Path) -> None:
            unpack(cache.path_of(sha256), "repository.tar", tree / folder, settings)

        top = cache.tree("repositories", digest(sha256, folder), make) / folder
        path = top / (repository.file or repository.subdirectory or "")
        name = project_in(path.name) if repository.file else guess_identity(path)[0]
    if repository.file and not (name and path.is_file()):
        message = f"{shown(str(repository))} is not a wheel or an sdist in that repository."
        raise BuildFailure(Cause.NOT_FOUND, message, hint="Check what follows #path=.")
    complete = Requirement(str(requirement))
    complete.name = name if name and requirement.name == UNNAMED else requirement.name
    complete.url = url_of(path) if repository.file else requirement.url
    return complete


def _folder_of(requirement: Requirement) -> Path | None:
    url = requirement.url or ""
    return path_of(url) if is_local(url) and path_of(url).is_dir() else None


def _from_repository(candidate: Candidate, finder: Finder, emit: Emit) -> Sdist:
    name, repository = candidate.name, parse_repository(candidate.url)
    if repository.file:
        message = f"A package requires {shown(candidate.url)}, a file in a repository."
        raise BuildFailure(Cause.NOT_FOUND, message, hint="Name that requirement yourself, too.")
    with events.phase(emit, Phase.FETCH, name):
        emit(events.Collecting(without_secrets(f"{name} @ {repository}")))
        checkout = fetch_commit(repository, finder.fetcher, finder.settings, emit)
    if checkout.lfs_files:
        message = f"Git LFS is not used, so these are only pointers: {listed(checkout.lfs_files)}."
        emit(events.Noted(message))
    pinned = without_secrets(str(replace(repository, revision=checkout.commit)))
    source = Source(
        filename=f"{name}-{checkout.commit:.12}.tar",
        url=None if is_local(repository.url) else pinned,
        sha256=checkout.sha256,
        commit=checkout.commit,
    )
    archive = finder.fetcher.cache.path_of(checkout.sha256)
    needs = Recipe(apt=("git",) * checkout.has_history, subdirectory=repository.subdirectory)
    return Sdist(name, None, source, archive, f"{name} from {pinned}", promised=True, needs=needs)


def _from_index(candidate: Candidate, wanted: str, finder: Finder, emit: Emit) -> Sdist:
    if is_repository(candidate.url):
        return _from_repository(candidate, finder, emit)
    with events.phase(emit, Phase.FETCH, candidate.name):
        emit(events.Collecting(wanted))
        archive = finder.fetcher.download(candidate.url, hashes=candidate.hashes, emit=emit)
    source = Source(
        filename=candidate.filename,
        url=None if is_local(candidate.url) else without_secrets(candidate.url),
        sha256=archive.name,
        uploaded=candidate.uploaded,
    )
    version = candidate.version if candidate.version_known else None
    label = f"{wanted} from {without_secrets(candidate.url)}"
    needs = Recipe(subdirectory=candidate.subdirectory)
    return Sdist(candidate.name, version, source, archive, label, promised=True, needs=needs)


def _from_file(path: Path, cache: Cache) -> Sdist:
    name, version = expected_identity(path)
    archive = cache.add_file(path)
    source = Source(filename=path.name.lstrip("."), url=None, sha256=archive.name)
    return Sdist(name, version, source, archive, f"{name} from {path.as_uri()}", promised=False)


def _from_folder(path: Path, cache: Cache, settings: Settings, emit: Emit) -> Sdist:
    name, version = expected_identity(path)
    with cache.scratch("pack") as scratch:
        packed = pack(path, scratch / "tar", settings)
        archive = cache.add_file(scratch / "tar", move=True)
    if packed.secrets:
        names = listed(packed.secrets)
        emit(events.Noted(f"Left out of the build, as secrets that git ignores: {names}."))
    source = Source(
        filename=f"{name}.tar",
        url=None,
        sha256=archive.name,
        commit=packed.commit,
        ignored=tuple(packed.ignored),
        untracked=tuple(packed.untracked),
    )
    needs = Recipe(apt=("git",) * packed.has_history, subdirectory=packed.subdirectory)
    url = path.as_uri()
    label = f"{name} from {url}"
    return Sdist(name, version, source, archive, label, promised=False, needs=needs, folder=url)
