"""Find projects by what people type or paste."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from rapidfuzz import process
from rapidfuzz.distance import OSA

from builder.farm.db.database import Row
from builder.farm.db.schema import projects

_COMMAND = re.compile(r"^.*?\bpip[\d.]* install (?:-U |--upgrade )?")
_NAME_AND_VERSIONS = re.compile(r"([^\[(<>=!~;@#]*)(?:\[[^\]]*\])?\s*\(?([<>=!~][^;#)\\]*)?")
_NAME_AND_NUMBER = re.compile(r"(.*\S)\s+v?(\d+(?:\.\w+)+)")
_SUGGESTIONS = 5


class Query(NamedTuple):
    """Hold a normalised name, or part of one, and the versions that were asked for."""

    name: str
    versions: SpecifierSet


def parse_query(text: str) -> Query:
    """Read a name, a requirement, a `pip install` line, or the name of a wheel or an sdist."""
    text = _COMMAND.sub("", text).strip(" '\"")
    for parse in (parse_wheel_filename, parse_sdist_filename):
        with suppress(ValueError):
            name, version, *_ = parse(text.rpartition("/")[2])
            return Query(name, SpecifierSet(f"=={version}"))
    if match := _NAME_AND_NUMBER.fullmatch(text):
        text = f"{match[1].rstrip('-')}=={match[2]}" if match[1][-1].isalnum() else text
    words, versions = _NAME_AND_VERSIONS.findall(text)[0]
    normalised = re.sub(r"[-_.\s]+", "-", words.strip().lower())
    return Query(normalised, parse_versions(versions.partition(" --")[0]))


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
    """Find the projects that `name` may be a misspelling of, the closest first."""
    slips = min(3, (len(name) + 3) // 4)
    close = process.extract(
        name, names, scorer=OSA.distance, score_cutoff=slips, limit=_SUGGESTIONS
    )
    order = [match for match, *_ in close]
    found = connection.execute(projects.select().where(projects.c.name.in_(order)))
    return sorted(found, key=lambda project: order.index(project.name))
