"""Write the index as static files, for any web server."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from builder.errors import UsageError
from builder.farm.db import catalogue
from builder.farm.db.database import Database, Row
from builder.farm.store.files import FileKind, Store
from builder.farm.web import simple
from builder.util.files import atomic_write, remove_tree, sha256_of

_MARK = ".builder-farm"


def export(database: Database, store: Store, target: str, folder: Path) -> int:
    """Bring `folder/TARGET/simple` up to date while it is being served. Return its wheel count."""
    root = folder / target / "simple"
    if root.exists() and any(root.iterdir()) and not (root / _MARK).exists():
        raise UsageError(
            f"{root} holds files that no export wrote, and exporting would delete them.",
            hint="Name an empty folder, or one that was exported to before.",
        )
    _write(root / _MARK, b"")
    with database.read() as connection:
        projects = catalogue.listed_projects(connection, target)
    count = 0
    for project in projects:
        with database.read() as connection:
            files = catalogue.listed_files(connection, project, target)
        _export_project(store, project, files, root / project)
        count += len(files)
    _finish(root, simple.root_html(projects), simple.root_json(projects), {_MARK, *projects})
    return count


def _export_project(store: Store, project: str, files: Sequence[Row], folder: Path) -> None:
    wanted = set()
    for file in files:
        for name, kind, sha256 in (
            (file.filename, FileKind.WHEELS, file.sha256),
            (f"{file.filename}.metadata", FileKind.METADATA, file.metadata_sha256),
        ):
            wanted.add(name)
            _copy(store, kind, sha256, folder / name, file.published)
    pages = simple.project_html(project, files), simple.project_json(project, files)
    _finish(folder, *pages, wanted)


def _copy(store: Store, kind: FileKind, sha256: str, path: Path, published: datetime) -> None:
    """Make `path` hold a stored file. After a restore from backup, its name may have other bytes.

    A copy gets the time of its publishing, so that only one with another time need be read.
    """
    stamp = round(published.timestamp() * 10**6) * 1000
    if path.exists() and path.stat().st_mtime_ns == stamp:
        return
    if not path.exists() or sha256_of(path) != sha256:
        store.download(kind, sha256, path)
    os.utime(path, ns=(stamp, stamp))


def _finish(folder: Path, html: bytes, json: bytes, listed: set[str]) -> None:
    """Write a folder's pages, and only then remove what they no longer list."""
    _write(folder / "index.html", html)
    _write(folder / "index.json", json)
    for path in folder.iterdir():
        if path.name not in listed and path.name not in ("index.html", "index.json"):
            remove_tree(path)


def _write(path: Path, content: bytes) -> None:
    # An unchanged page keeps its time, and so its ETag.
    if not path.exists() or path.read_bytes() != content:
        with atomic_write(path) as file:
            file.write(content)
