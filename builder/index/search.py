"""The usable files of one project, and the order in which to try them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import filterfalse

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from builder.index.checks import File, LinkChecker, Skip, allows_prereleases, python_fits
from builder.index.links import Link
from builder.index.pins import is_exact
from builder.index.urls import is_local
from builder.platforms import Platform
from builder.settings import Settings


class Search:
    """`links` are those of every location, in order of precedence.

    `named` has those of each place that the user named. No other place can outbid their releases.
    """

    def __init__(
        self,
        project: str,
        links: Sequence[Link],
        settings: Settings,
        platform: Platform,
        *,
        wheels: bool,
        sdists: bool,
        named: Sequence[Sequence[Link]] = (),
    ) -> None:
        self.project = project
        self.links = links
        self._named = named
        self.settings = settings
        self.platform = platform
        self.wheels = wheels
        self.sdists = sdists
        self.prereleases = allows_prereleases(project, settings)
        self._checker = LinkChecker(project, platform, wheels=wheels, sdists=sdists)

    def check(self, link: Link) -> File:
        """Raises Skip."""
        file = self._checker.check(link)
        if self.is_too_new(file):
            raise Skip(f"Upload time {self.uploaded(file)} is after {self.settings.as_of}")
        if not python_fits(link.requires_python, self.platform.python):
            raise Skip(f"{file.version} Requires-Python {link.requires_python}")
        return file

    @cached_property
    def files(self) -> list[File]:
        return self._usable(self.links)

    def _usable(self, links: Iterable[Link]) -> list[File]:
        files = []
        for link in filterfalse(self._checker.is_for_another_platform, links):
            try:
                files.append(self.check(link))
            except Skip:
                continue
        return files

    def uploaded(self, file: File) -> datetime | None:
        return file.link.uploaded or self._release_dates.get(file.version)

    def is_too_new(self, file: File) -> bool:
        """Whether `--as-of` excludes it. A local file was never uploaded."""
        if not self.settings.as_of:
            return False
        uploaded = self.uploaded(file)
        return bool(uploaded and uploaded > self.settings.as_of and not is_local(file.link.url))

    def matching(
        self, specifier: SpecifierSet, hashes: Collection[str] = (), *, pre: bool = False
    ) -> list[File]:
        """Files of the right versions, yanked ones too. `hashes` are like `sha256:HEX`."""
        versions = dict.fromkeys(file.version for file in self.files)
        if any(clause.operator == "===" for clause in specifier):
            # 1.0 and 1.0.0 are one key, but only one of them is the very text asked for.
            files = [file for file in self.files if specifier.contains(file.version, True)]
        else:
            wanted = set(specifier.filter(versions, prereleases=pre or self.prereleases))
            files = [file for file in self.files if file.version in wanted]
        if self.prereleases is False:
            files = [file for file in files if not file.version.is_prerelease]
        first: dict[str, File] = {}
        for file in files:
            if not hashes or may_have_hash(file.link, hashes):
                first.setdefault(file.link.filename, file)
        return list(first.values())

    def best_first(
        self,
        specifier: SpecifierSet,
        *,
        prefer_binary: bool = False,
        as_of: datetime | None = None,
        hashes: Collection[str] = (),
    ) -> list[File]:
        """Newest first. Releases later than `as_of` come after all the others, oldest first."""
        files = self.matching(specifier, hashes)
        if not all(file.link.yanked for file in files):
            files = [file for file in files if not file.link.yanked]
        elif not is_exact(specifier):
            # As if they were deleted, which leaves the pre-releases.
            files = [f for f in self.matching(specifier, hashes, pre=True) if not f.link.yanked]
        # Each sort is stable, so the last one counts most, and the first index wins a tie.
        files.sort(key=lambda file: (-file.rank, file.build), reverse=True)
        later = []
        if as_of:
            too_new = {version for version, date in self._release_dates.items() if date > as_of}
            later = sorted((f for f in files if f.version in too_new), key=lambda f: f.version)
            files = [file for file in files if file.version not in too_new]
        files.sort(key=lambda file: file.version, reverse=True)

        def merit(file: File) -> tuple[int, bool]:
            return self._named_holders[file.version], prefer_binary and file.link.is_wheel

        return [f for part in (files, later) for f in sorted(part, key=merit, reverse=True)]

    @cached_property
    def _named_holders(self) -> Counter[Version]:
        """For each release, how many of the named places have a usable file of it."""
        held = ({file.version for file in self._usable(links)} for links in self._named)
        return Counter(version for versions in held for version in versions)

    @cached_property
    def _release_dates(self) -> dict[Version, datetime]:
        dates: dict[Version, datetime] = {}
        for link in self.links:
            if (date := link.uploaded) and (version := link.version(self.project)):
                dates[version] = min(date, dates.get(version, date))
        return dates


def may_have_hash(link: Link, allowed: Collection[str]) -> bool:
    """False only if what the index says rules out every allowed hash."""
    pairs = (entry.partition(":") for entry in allowed)
    return any(link.hashes.get(algorithm, value) == value for algorithm, _, value in pairs)
