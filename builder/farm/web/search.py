"""Find projects by what people type or paste."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from rapidfuzz import process
from rapidfuzz.distance import OSA

from builder.farm.db.database import Row
from builder.farm.db.schema import projects

_COMMAND = re.compile(r"^.*?\b(?:pip[\dx.]* install|(?:uv|poetry|pdm) add|apt(?:-get)? install) ")
# pip's options that take a value, which would otherwise be read as the project.
_OPTION = re.compile(
    r"""(?<!\S)(?:(?:-[cCfirt]|--(?:(?:extra-)?index-url|find-links|trusted-host|(?:no|only)-binary
    |target|prefix|root|platform|python(?:-version)?|constraint|requirement|config-settings|proxy
    |cache-dir|upgrade-strategy|(?:default-)?timeout|retries|cert))\s+\S+|--?[a-zA-Z]\S*)""",
    re.VERBOSE,
)
_PROJECT_URL = re.compile(r"\S*?/(?:project|simple|pypi|p)/([^/?#\s]+)(?:/(\d[^/?#\s]*))?")
_OTHER_URL = re.compile(r"\S*://[^/]+/(?:[^/?#]+/)?([^/?#@\s]+?)(?:\.git)?(?:[/?#@]|$)")
_FIRST_REQUIREMENT = re.compile(r"""\s*(?:'([^']*)|"([^"]*)|(\S*))""")
_DEBIAN_PREFIX = re.compile(r"^python3?-")
_NAME_AND_VERSIONS = re.compile(r"([^\[(<>=!~;@#]*)(?:\[[^\]]*\])?\s*\(?([<>=!~][^;#)\\]*)?")
_NAME_AND_NUMBER = re.compile(r"(.*\S)\s+v?(\d+(?:\.\w+)*)")
_SUGGESTIONS = 5
_SHORTEST_START = 4


class Query(NamedTuple):
    """Hold a normalised name, or part of one, and the versions that were asked for."""

    name: str
    versions: SpecifierSet


def parse_query(text: str) -> Query:
    """Read a name, a requirement, an install command, a project's URL or a file's name."""
    if command := _COMMAND.match(text):
        text = "".join(_FIRST_REQUIREMENT.findall(_OPTION.sub("", text[command.end() :]))[0])
    text = text.strip(" '\"")
    for parse in (parse_wheel_filename, parse_sdist_filename):
        with suppress(ValueError):
            name, version, *_ = parse(text.partition("#")[0].rpartition("/")[2])
            return Query(name, SpecifierSet(f"=={version}"))
    if url := _PROJECT_URL.match(text) or _OTHER_URL.match(text):
        text = "==".join(filter(None, url.groups()))
    if match := _NAME_AND_NUMBER.fullmatch(text):
        # People who write 3.0 mean any of 3.0.0, 3.0.1 and so on.
        series = ".*" if re.fullmatch(r"\d+(\.\d+)?", match[2]) else ""
        text = f"{match[1]}=={match[2]}{series}" if match[1][-1].isalnum() else text
    words, versions = _NAME_AND_VERSIONS.findall(text)[0]
    normalised = re.sub(r"[-_.\s]+", "-", words.strip().lower())
    return Query(normalised, parse_versions(versions.partition(" --")[0]))


def readings(query: Query) -> Iterator[Query]:
    """Yield the query, and then what it means if it names a Debian package."""
    yield query
    if (bare := _DEBIAN_PREFIX.sub("", query.name)) != query.name:
        yield from (query._replace(name=name) for name in (bare, f"py{bare}", f"python-{bare}"))


def parse_versions(text: str) -> SpecifierSet:
    """Read a specifier. One that is not valid allows every version."""
    try:
        return SpecifierSet(re.sub(r"^=(?!=)", "==", text))
    except InvalidSpecifier:
        return SpecifierSet()


def containing(connection: sa.Connection, text: str, offset: int, limit: int) -> list[Row]:
    """Find the projects whose names start with `text`, and then those that contain it."""
    ordered = projects.select().order_by(projects.c.name)
    starts = (projects.c.name >= text) & (projects.c.name < f"{text}\x7f")
    found = list(connection.execute(ordered.where(starts).offset(offset).limit(limit)))
    if len(found) < limit and text:
        first = connection.execute(sa.select(sa.func.count()).where(starts)).scalar_one()
        inside = ordered.where(projects.c.name.contains(text, autoescape=True), ~starts)
        found += connection.execute(inside.offset(max(0, offset - first)).limit(limit - len(found)))
    return found


def all_names(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(projects.c.name).order_by(projects.c.name)).all()


def similar(connection: sa.Connection, name: str, names: Sequence[str]) -> list[Row]:
    """Find the projects whose names, or their starts, `name` may misspell. The closest is first."""
    order = _close(name, names, min(3, (len(name) + 3) // 4))
    if not order and len(name) >= _SHORTEST_START:
        # Only those with the same first letter, as cutting every name would be slow.
        alike = names[bisect_left(names, name[0]) : bisect_left(names, f"{name[0]}\x7f")]
        order = _close(name, alike, 1, lambda each: each[: len(name)])
    found = connection.execute(projects.select().where(projects.c.name.in_(order)))
    return sorted(found, key=lambda project: order.index(project.name))


def _close(
    name: str, names: Sequence[str], slips: int, cut: Callable[[str], str] | None = None
) -> list[str]:
    matches = process.extract(
        name, names, scorer=OSA.distance, processor=cut, score_cutoff=slips, limit=_SUGGESTIONS
    )
    return [match for match, *_ in matches]
