"""Finds python-build-standalone's archive of a Python version, and its hash."""

from urllib.parse import unquote

from builder.errors import BuildFailure, Cause, UsageError
from builder.index.fetcher import Fetcher
from builder.index.urls import shown
from builder.machines import MACHINES, Machine
from builder.platforms import Platform
from builder.settings import Settings

_NAME_AN_ARCHIVE = "Name an archive of that Python with --python PATH or --python URL#sha256=HASH."
# pbs-installer lists the archives of few machines. The others' are beside them, named alike.
_ALWAYS_LISTED = MACHINES["aarch64"]


def archive_url(version: str, platform: Platform, fetcher: Fetcher, settings: Settings) -> str:
    """Return the URL with its hash. Only a mirror, trusted as an index is, may lack one."""
    url, sha256 = locate(version, platform.hardware, settings.python_mirror)
    if not (sha256 := sha256 or _published_hash(url, fetcher)) and not settings.python_mirror:
        message = f"python-build-standalone publishes no hash for {shown(url)}."
        raise UsageError(message, hint=_NAME_AN_ARCHIVE)
    return f"{url}#sha256={sha256}" if sha256 else url


def locate(version: str, machine: Machine, mirror: str | None) -> tuple[str, str | None]:
    """Return the archive's URL, and its hash if pbs-installer knows that."""
    if not machine.standalone_triple:
        message = f"python-build-standalone has nothing for {machine.name}."
        raise UsageError(message, hint=_NAME_AN_ARCHIVE)
    if not (found := _listed(version, machine) or _listed(version, _ALWAYS_LISTED)):
        message = f"python-build-standalone has no Python {version}."
        raise UsageError(message, hint=_NAME_AN_ARCHIVE)
    _, listed, sha256 = found
    if not listed.endswith(".tar.gz"):
        raise _only_a_build_folder(version)
    url = listed.replace(str(_ALWAYS_LISTED.standalone_triple), machine.standalone_triple)
    if mirror:
        return "/".join([mirror.rstrip("/"), *url.split("/")[-2:]]), None
    return url, sha256 if url == listed else None


def _listed(version: str, machine: Machine) -> tuple[str, str, str | None] | None:
    """Return the full version, URL and hash that pbs-installer has."""
    from pbs_installer import get_download_link  # Slow to import.

    try:
        found, (url, sha256) = get_download_link(version, machine.name, "linux")
    except ValueError:
        return None
    return str(found).partition("@")[2], url, sha256


def _only_a_build_folder(version: str) -> UsageError:
    series = ".".join(version.removesuffix("t").split(".")[:2]) + "t" * version.endswith("t")
    newest, url, _ = _listed(series, _ALWAYS_LISTED) or ("", "", None)
    return UsageError(
        f"python-build-standalone has Python {version} only as a .tar.zst of its build folder.",
        hint=f"Use --python {newest}." if url.endswith(".tar.gz") else _NAME_AN_ARCHIVE,
    )


def _published_hash(url: str, fetcher: Fetcher) -> str | None:
    """Look a file up in the SHA256SUMS beside it."""
    release, _, filename = url.rpartition("/")
    try:
        lines = fetcher.download(f"{release}/SHA256SUMS").read_text(errors="replace").splitlines()
    except BuildFailure as failure:
        if failure.cause is not Cause.NOT_FOUND:
            raise
        return None
    rows = (line.split() for line in lines)
    return next((row[0] for row in rows if row[1:] == [unquote(filename)]), None)
