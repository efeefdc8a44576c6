"""The host's apt, pointed at a target's sources. It checks signatures and resolves; no more."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure, Cause
from builder.index import addresses
from builder.records.model import DebianPackage
from builder.settings import Settings
from builder.targets import host_programs
from builder.targets.debian import tools
from builder.targets.definition import DEBIAN_KEYRING, AptSource
from builder.util.text import printable_lines, without_credentials

ESSENTIAL = "?essential"

_DOWNLOAD = re.compile(r"'(\S+)' ([^_\s]+)_(\S+)_([^_\s]+)\.deb (\d+) SHA256:([0-9a-f]{64})")
_NO_RELEASE = re.compile(r"'\S+ (\S+) Release' does not have a Release file")
_CONTENTS = """
Acquire::IndexTargets::deb::Packages::DefaultEnabled "false";
Acquire::IndexTargets::deb::Contents-deb {
  MetaKey "$(COMPONENT)/Contents-$(ARCHITECTURE)"; ShortDescription "Contents";
  Description "Contents"; KeepCompressed "true"; Optional "true";
  flatMetaKey "Contents-$(ARCHITECTURE)"; flatDescription "Contents";
};
Acquire::IndexTargets::deb::Contents-deb-legacy {
  MetaKey "Contents-$(ARCHITECTURE)"; ShortDescription "Contents"; Fallback-Of "Contents-deb";
  Description "Contents"; KeepCompressed "true"; Optional "true";
};
"""
_SOURCES = """
Acquire::IndexTargets::deb::Sources {
  MetaKey "$(COMPONENT)/source/Sources"; ShortDescription "Sources"; Description "Sources";
  KeepCompressed "true"; Optional "true"; flatMetaKey "Sources"; flatDescription "Sources";
};
"""
# Raspberry Pi OS's keys certify themselves with SHA-1, which Debian 13's apt refuses. The user has
# vouched for a key by naming its file. A list's own signature still needs a stronger hash.
_SIGNATURE_POLICY = """
[hash_algorithms]
sha1.second_preimage_resistance = "always"
"""
_NAMES = "^(Package|Replaces): "
_PACKAGE = re.compile(r"Package: (\S+)\n(?:Replaces: (.*))?")
_RELATIONS = r"^(Package: |Binary: .*python3-|Build-Depends(-Arch)?: |Depends: )"
# The few percent of a suite's files that a build can be missing.
_WANTED_FILES = (
    r"^(usr/include/|(usr/)?s?bin/|(usr/)?lib/[^ ]*(\.(h|hpp|pc|cmake|a)|\.so[.0-9]*)[[:blank:]]"
    r"|usr/share/[^ ]*(\.pc|onfig\.cmake)[[:blank:]])"
)


class Apt:
    """One architecture's package lists. They are fetched once for each `generation`."""

    def __init__(
        self,
        cache: Cache,
        settings: Settings,
        sources: Sequence[AptSource],
        architecture: str,
        generation: str,
    ) -> None:
        self._cache = cache
        self._settings = settings
        self._sources = sources
        self._architecture = architecture
        self._key = digest(sources, architecture, generation)

    def lock(self, names: Sequence[str]) -> tuple[DebianPackage, ...]:
        """These packages and all that they depend on."""
        key = digest(self._key, sorted(set(names)))
        lock = self._cache.load("locks", key, tuple[DebianPackage, ...])
        if lock is None:
            lock = self._resolve(sorted(set(names)))
            self._cache.save("locks", key, lock)
        return lock

    def contents(self) -> Path:
        """A file of `PATH SECTION/PACKAGE,...` lines for headers, libraries and programs."""
        fetch = partial(self._fetch_lines, _CONTENTS, ["*_Contents-*"], _WANTED_FILES)
        return self._cache.tree("contents", self._key, fetch) / "contents"

    def relations(self) -> Path:
        """Return a file with the names and dependencies of all binary and source packages."""
        fetch = partial(self._fetch_lines, _SOURCES, ["*_Packages*", "*_Sources*"], _RELATIONS)
        return self._cache.tree("contents", digest(self._key, _RELATIONS), fetch) / "contents"

    def replaces(self) -> dict[str, list[str]]:
        """Name every package, with those whose files it takes over. That asks apt nothing."""

        def make(folder: Path) -> None:
            self._keep_lines(self._lists(), ["*_Packages*"], _NAMES, folder)

        listing = self._cache.tree("contents", digest(self._key, _NAMES), make) / "contents"
        packages = _PACKAGE.findall(listing.read_text(errors="replace"))
        return {name: re.findall(r"(?:^|,) *([^\s,(]+)", others) for name, others in packages}

    def _lists(self) -> Path:
        return self._cache.tree("apt-lists", self._key, self._update)

    def _resolve(self, names: Sequence[str]) -> tuple[DebianPackage, ...]:
        with self._configured(self._lists()) as environment:
            command = ["apt-get", "-q", "--print-uris", "--yes", "install", "--", *names]
            status, lines = _run(command, environment)
        packages = [
            DebianPackage(
                url=without_credentials(match[1]),
                name=match[2],
                version=unquote(match[3]),
                architecture=match[4],
                size=int(match[5]),
                sha256=match[6],
            )
            for match in map(_DOWNLOAD.fullmatch, lines)
            if match
        ]
        if odd := [line for line in lines if line[:1] == "'" and not _DOWNLOAD.fullmatch(line)]:
            raise BuildFailure(
                Cause.INDEX_UNAVAILABLE,
                "An apt source lists a package without a SHA256, so it cannot be locked.",
                hint="Have the source's Packages file made anew, with SHA256 fields.",
                lines=[without_credentials(line) for line in odd[:8]],
            )
        if status or not packages:
            problem = next((line[3:] for line in lines if line.startswith("E: ")), "apt failed")
            raise BuildFailure(
                Cause.MISSING_SYSTEM_PACKAGE,
                f"{problem.strip('.')} ({self._sources[0].suite}, {self._architecture}).",
                hint="Check the names in --apt, the recipe or the target's file.",
                lines=[line for line in lines if line.startswith((" ", "E: "))][-8:],
            )
        return tuple(sorted(packages, key=lambda package: package.name))

    def _update(self, state: Path, configuration: str = "") -> None:
        if self._settings.offline:
            raise BuildFailure(
                Cause.INDEX_UNAVAILABLE,
                f"The cache has no package lists for {self._sources[0].suite}.",
                hint="Run the same command once without --offline.",
            )
        (state / "lists/partial").mkdir(parents=True)
        status, lines = self._fetch_lists(state, configuration, gone=())
        gone = _NO_RELEASE.findall("\n".join(lines))
        if gone and not self._fetch_lists(state, configuration, gone)[0]:
            return
        if status:
            unsigned = re.search("signed|signature|NO_PUBKEY", "\n".join(lines))
            raise BuildFailure(
                Cause.INDEX_UNAVAILABLE,
                f"apt could not get trusted package lists for {self._sources[0].suite}.",
                hint="Check the source's keyring; for Debian, update debian-archive-keyring."
                if unsigned
                else "Try again later, or name another mirror with --debian-mirror.",
                lines=[without_credentials(line) for line in lines[-6:]],
            )

    def _fetch_lists(
        self, state: Path, configuration: str, gone: Sequence[str]
    ) -> tuple[int, tuple[str, ...]]:
        """Run `apt-get update`, taking the suites that are `gone` from Debian's archive."""
        sources = "".join(self._line(each, gone=each.suite in gone) for each in self._sources)
        (state / "sources.list").write_text(sources)
        with self._configured(state, configuration) as environment:
            command = ["apt-get", "-qq", "--error-on=any", "-opkgCacheFile::Generate=no", "update"]
            result = _run(command, environment)
        # The folder stays in the cache, and resolving asks no server.
        (state / "sources.list").write_text(without_credentials(sources))
        return result

    def _fetch_lines(
        self, configuration: str, indexes: Sequence[str], pattern: str, folder: Path
    ) -> None:
        """Fetch further indexes, and keep those of their lines that match `pattern`."""
        with self._cache.scratch("contents") as state:
            self._update(state, configuration)
            self._keep_lines(state, indexes, pattern, folder)

    def _keep_lines(self, state: Path, indexes: Sequence[str], pattern: str, folder: Path) -> None:
        with (folder / "contents").open("wb") as output:
            files = [str(f) for name in indexes for f in sorted(state.glob(f"lists/{name}"))]
            reader = [tools.apt_helper(), "cat-file", *files]
            search = ["grep", "-aE", pattern]
            with (
                subprocess.Popen(reader if files else "true", stdout=subprocess.PIPE) as source,
                subprocess.Popen(
                    search, stdin=source.stdout, stdout=subprocess.PIPE, env={"PATH": os.defpath}
                ) as grep,
            ):
                assert grep.stdout
                while chunk := grep.stdout.read(1 << 20):
                    output.write(chunk.replace(b"\t", b" "))  # apt-ftparchive pads with tabs
            if source.returncode or grep.returncode > 1:
                raise BuildFailure(Cause.HOST, "One of the suite's indexes could not be unpacked.")

    def _line(self, source: AptSource, *, gone: bool) -> str:
        keyring = host_programs.keyring(source.keyring)
        if not os.path.isfile(keyring):
            raise BuildFailure(
                Cause.HOST,
                f"The keyring {source.keyring} does not exist.",
                hint="For Debian's, run `sudo apt install debian-archive-keyring`.",
            )
        mirror = (self._settings.debian_mirror or addresses.default_mirror()).rstrip("/")
        url = source.url or mirror + ("-security" if source.suite.endswith("-security") else "")
        options = f"signed-by={keyring.replace(' ', '%20')}"
        if gone and (archived := addresses.archived(url)):
            # Nobody signs an archived suite anew.
            url, options = archived, f"{options} check-valid-until=no"
        components = "" if source.suite.endswith("/") else " ".join(source.components)
        return f"deb [{options}] {url} {source.suite} {components}\n"

    @contextmanager
    def _configured(self, state: Path, extra: str = "") -> Iterator[dict[str, str]]:
        """The environment of an apt that sees nothing of the host's packages."""
        with self._cache.scratch("apt") as folder:
            for name in ("apt.conf.d", "preferences.d", "sources.list.d", "archives/partial"):
                (folder / name).mkdir(parents=True)
            options = {
                "Dir::Etc": folder,
                "Dir::Etc::SourceList": state / "sources.list",
                "Dir::State": folder,
                "Dir::State::Lists": state / "lists",
                "Dir::State::Status": os.devnull,
                "Dir::Cache": folder,
                "Dir::Cache::pkgcache": "",
                "Dir::Cache::srcpkgcache": "",
                "Debug::NoLocking": "true",
                "APT::Architecture": self._architecture,
                "APT::Architectures": self._architecture,
                "APT::Cmd::Pattern-Only": "true",
                "APT::Install-Recommends": "false",
                "APT::Sandbox::User": "root",
                "Acquire::ForceHash": "SHA256",
                "Acquire::Languages": "none",
                "Acquire::Retries": self._settings.retries,
                "Acquire::http::Timeout": max(1, round(self._settings.index_timeout)),
            }
            if self._settings.cert:
                options["Acquire::https::CaInfo"] = self._settings.cert.absolute()
            lines = "".join(f'{name} "{value}";\n' for name, value in options.items())
            (folder / "apt.conf").write_text(lines + extra)
            environment = os.environ | {"APT_CONFIG": str(folder / "apt.conf"), "LC_ALL": "C"}
            if any(source.keyring != DEBIAN_KEYRING for source in self._sources):
                (folder / "policy").write_text(_SIGNATURE_POLICY)
                environment.setdefault("APT_SEQUOIA_CRYPTO_POLICY", str(folder / "policy"))
            if proxy := self._settings.proxy:
                environment |= {"http_proxy": proxy, "https_proxy": proxy}
            yield environment


def _run(command: Sequence[str], environment: dict[str, str]) -> tuple[int, tuple[str, ...]]:
    result = subprocess.run(
        [tools.find(command[0]), *command[1:]],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return result.returncode, printable_lines(result.stdout)
