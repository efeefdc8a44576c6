"""Render the pages of the simple repository API, version 1.1, as HTML and as JSON."""

from collections.abc import Iterable, Sequence
from html import escape
from urllib.parse import quote

import msgspec

from builder.farm.db.database import Row

JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"

_API_VERSION = "1.1"
_HTML_START = (
    '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    f'<meta name="pypi:repository-version" content="{_API_VERSION}">\n'
)


def root_html(projects: Sequence[str]) -> bytes:
    return _page(
        "Simple index", (f'<a href="{name}/">{name}</a>' for name in map(escape, projects))
    )


def root_json(projects: Sequence[str]) -> bytes:
    return _document(projects=[{"name": name} for name in projects])


def project_html(project: str, files: Sequence[Row]) -> bytes:
    return _page(f"Links for {project}", map(_anchor, files))


def project_json(project: str, files: Sequence[Row]) -> bytes:
    return _document(
        name=project,
        versions=list(dict.fromkeys(file.version for file in files)),
        files=[_entry(file) for file in files],
    )


def is_page(content: bytes) -> bool:
    """Tell whether this starts as the pages that are rendered here do."""
    return content.startswith((_HTML_START.encode(), _document().removesuffix(b"}")))


def _anchor(file: Row) -> str:
    attributes = {
        "href": f"{quote(file.filename)}#sha256={file.sha256}",
        "data-requires-python": file.requires_python,
        "data-core-metadata": f"sha256={file.metadata_sha256}",
        "data-dist-info-metadata": f"sha256={file.metadata_sha256}",
        "data-yanked": file.yanked,
    }
    text = " ".join(
        f'{name}="{escape(value)}"' for name, value in attributes.items() if value is not None
    )
    return f"<a {text}>{escape(file.filename)}</a>"


def _entry(file: Row) -> dict[str, object]:
    # No `dist-info-metadata`: pip 22.3 to 23.1, which bookworm has, crash on its JSON form.
    return {
        "filename": file.filename,
        "url": quote(file.filename),
        "hashes": {"sha256": file.sha256},
        **({"requires-python": file.requires_python} if file.requires_python else {}),
        "core-metadata": {"sha256": file.metadata_sha256},
        "size": file.size,
        "upload-time": f"{file.published:%Y-%m-%dT%H:%M:%S.%fZ}",
        "yanked": file.yanked or file.yanked is not None,
    }


def _document(**content: object) -> bytes:
    return msgspec.json.encode({"meta": {"api-version": _API_VERSION}, **content})


def _page(title: str, anchors: Iterable[str]) -> bytes:
    head = f"{_HTML_START}<title>{escape(title)}</title>\n</head>\n<body>\n"
    return (head + "".join(f"{anchor}<br>\n" for anchor in anchors) + "</body>\n</html>\n").encode()
