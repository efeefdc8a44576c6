"""Write the index as static files, for any web server. Only an export's own files are touched."""

import fcntl
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from builder.errors import UsageError
from builder.farm.db import catalogue
from builder.farm.db.database import Database, Row
from builder.farm.db.schema import identity
from builder.farm.store.files import FileKind, Store
from builder.farm.web import simple
from builder.util.files import atomic_write, sha256_of

_MARK = ".builder-farm"
"""Holds the farm's id. Earlier releases left it empty."""
_PAGES = ("index.html", "index.json")


class _File(msgspec.Struct, rename="kebab"):
    filename: str
    hashes: dict[str, str]
    core_metadata: dict[str, str]


class _Page(msgspec.Struct):
    files: list[_File] = []


def export(database: Database, store: Store, target: str, folder: Path) -> int:
    """Bring `folder/TARGET/simple` up to date while it is being served. Return its wheel count."""
    root = folder / target / "simple"
    _require_own_pages(root)
    root.mkdir(parents=True, exist_ok=True)
    with (root / _MARK).open("a+") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)  # a second export waits
        with database.read() as connection:
            farm_id = connection.execute(identity.select()).one().id
            projects = catalogue.listed_projects(connection, target)
        if (owner := (root / _MARK).read_text(errors="replace")) not in ("", farm_id):
            raise UsageError(
                f"{root} was exported from another farm than {database.address}.",
                hint=f"Check the farm's settings. To replace that export, delete {root / _MARK}.",
            )
        print("" if owner else farm_id, end="", file=mark, flush=True)
        count = 0
        for project in projects:
            with database.read() as connection:
                files = catalogue.listed_files(connection, project, target)
            _export_project(store, project, files, root / project)
            count += len(files)
        _write_pages(root, simple.root_html(projects), simple.root_json(projects))
        for gone in {path for path in root.iterdir() if path.is_dir()} - {
            root / p for p in projects
        }:
            _remove_project(gone)
    return count


def _export_project(store: Store, project: str, files: Sequence[Row], folder: Path) -> None:
    _require_own_pages(folder)
    earlier, wanted = _listed_in(folder), set()
    for file in files:
        for name, kind, sha256 in (
            (file.filename, FileKind.WHEELS, file.sha256),
            (f"{file.filename}.metadata", FileKind.METADATA, file.metadata_sha256),
        ):
            wanted.add(name)
            _copy(store, kind, sha256, folder / name, file.published, is_ours=name in earlier)
    # The HTML goes first, so that it lists nothing that is gone. The JSON goes last, as it is
    # what tells the next export, should this one be killed, which files are to be deleted.
    _write(folder / "index.html", simple.project_html(project, files))
    _delete(folder, earlier, keep=wanted)
    _write(folder / "index.json", simple.project_json(project, files))


def _remove_project(folder: Path) -> None:
    if earlier := _listed_in(folder):
        _delete(folder, earlier)
        for name in filter(lambda name: _is_own_page(folder / name), _PAGES):
            (folder / name).unlink()
        with suppress(OSError):
            folder.rmdir()


def _copy(
    store: Store, kind: FileKind, sha256: str, path: Path, published: datetime, *, is_ours: bool
) -> None:
    """Make `path` hold a stored file. After a restore from backup, its name may have other bytes.

    A copy gets the time of its publishing, so that only one with another time need be read.
    """
    stamp = round(published.timestamp() * 10**6) * 1000
    if path.exists() and path.stat().st_mtime_ns == stamp:
        return
    if not path.exists() or sha256_of(path) != sha256:
        if path.exists() and not is_ours:
            raise _in_the_way(path)
        store.download(kind, sha256, path)
    os.utime(path, ns=(stamp, stamp))


def _listed_in(folder: Path) -> dict[str, str | None]:
    """Read the name and hash of each file that the last export put in a project's folder."""
    listed = {}
    with suppress(OSError, msgspec.DecodeError):
        for file in msgspec.json.decode((folder / "index.json").read_bytes(), type=_Page).files:
            listed[file.filename] = file.hashes.get("sha256")
            listed[f"{file.filename}.metadata"] = file.core_metadata.get("sha256")
    return listed


def _delete(folder: Path, ours: dict[str, str | None], keep: Collection[str] = ()) -> None:
    for path in folder.iterdir():
        is_stale = path.name in ours and path.name not in keep
        if is_stale and path.is_file() and sha256_of(path) == ours[path.name]:
            path.unlink()


def _is_own_page(path: Path) -> bool:
    return path.is_file() and simple.is_page(path.read_bytes())


def _require_own_pages(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise _in_the_way(folder)
    for path in (folder / name for name in _PAGES):
        if path.exists() and not _is_own_page(path):
            raise _in_the_way(path)


def _in_the_way(path: Path) -> UsageError:
    return UsageError(
        f"No export wrote {path}, and exporting would replace it.",
        hint="Move it away, or name another folder.",
    )


def _write_pages(folder: Path, *pages: bytes) -> None:
    for name, content in zip(_PAGES, pages, strict=True):
        _write(folder / name, content)


def _write(path: Path, content: bytes) -> None:
    # An unchanged page keeps its time, and so its ETag.
    if not path.exists() or path.read_bytes() != content:
        with atomic_write(path) as file:
            file.write(content)
