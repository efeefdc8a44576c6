"""What a test ran in. That of a failed test is kept in the cache, for `builder shell`."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from builder.cache.store import Cache, digest
from builder.records.model import BuildRequirement
from builder.targets.definition import Target
from builder.util.files import sha256_of

_KIND = "failed-tests"


class ProjectArchive(msgspec.Struct, frozen=True):
    """The file that `{project}` is unpacked from."""

    filename: str
    sha256: str


class TestEnvironment(msgspec.Struct, frozen=True, kw_only=True):
    wheels: tuple[BuildRequirement, ...]
    """Those of the wheelhouse, and those for the test alone. All are in the cache."""
    apt: tuple[str, ...]
    sees_system: bool = False
    project: ProjectArchive | None = None

    def is_in(self, cache: Cache) -> bool:
        """Say whether the cache still has its files."""
        has_project = not self.project or bool(cache.file(self.project.sha256))
        return has_project and all(cache.file(each.sha256) for each in self.wheels)


class FailedTest(msgspec.Struct, frozen=True):
    target: Target
    environment: TestEnvironment
    command: str
    """Without its secrets."""
    log_sha256: str

    def log_in(self, folder: Path) -> Path | None:
        """Find its log, which shows that the folder is still the one that the test was for."""
        logs = filter(Path.is_file, folder.glob("test-*.log"))
        return next((log for log in logs if sha256_of(log) == self.log_sha256), None)


def remember_failed_test(folder: Path, test: FailedTest, archive: Path, cache: Cache) -> None:
    """Note the test of a wheel folder, and move its project's `archive` into the cache."""
    with suppress(OSError):  # A full disk may be the very failure.
        if test.environment.project:
            cache.add_file(archive, move=True)
        cache.save(_KIND, _key(folder), test)


def forget_failed_test(folder: Path, cache: Cache) -> None:
    if failed_test(folder, cache):
        cache.save(_KIND, _key(folder), None)


def failed_test(folder: Path, cache: Cache) -> FailedTest | None:
    """Return the test of the last run into a wheel folder, if it failed."""
    return cache.load(_KIND, _key(folder), FailedTest)


def _key(folder: Path) -> str:
    return digest(os.fsencode(os.path.realpath(folder)))
