"""What a user names to build: a requirement, an sdist's path or URL, or a project folder."""

import os
import re
from pathlib import Path

from packaging.requirements import Requirement

from builder.errors import UsageError
from builder.index.filenames import is_archive, parse_requirement, project_in
from builder.index.repositories import UNNAMED, is_repository, parse_repository
from builder.index.urls import filename_of, is_local, is_remote, path_of, shown, url_of

_URL = re.compile(r"[a-z][a-z0-9+.-]*://|file:|git@", re.IGNORECASE)
_VERSION_CONTROL = re.compile(r"(git|hg|svn|bzr)[+:@]", re.IGNORECASE)
_GIT_HINT = "Write 'NAME @ git+https://HOST/PATH@REVISION', or check it out and name the folder."
_BARE_VERSION = re.compile(r"v?\d+(\.\d+)+((a|b|rc|\.post|\.dev)\d+)*")
_NAME = r"^([\w.-]+(?:\[[^\]]*\])?)"
_MENDS = (
    ("[\u2018\u2019\u201c\u201d]", '"'),
    ("[\u2010-\u2015\u2212]", "-"),
    ("\u2265", ">="),
    ("\u2264", "<="),
    (r"""^["'`](.*)["'`],?$""", r"\1"),
    (r"^(?:python3? -m |uv )?pip3? install +", ""),
    (r"=([<>])", r"\1="),
    (r"= +=", "=="),
    (_NAME + r"""\s*[=:@]?\s*["']?[\^~]\s*([\d.]+)["']?""", r"\1~=\2"),
    (_NAME + r"\s*(?:==?|[:@ ])\s*(?:latest|\*)?$", r"\1"),
    (_NAME + r"""\s*[=:@,\s]\s*["']?(v?\d[\w.!+*]*)["']?(?:=\w+)?""", r"\1==\2"),
    (r"([\d*]) +(?=[<>!=~])", r"\1,"),
    (r"(?<=\d)\.x\b", ".*"),
    (r"([<>]=?[\d.]+)\.\*", r"\1"),
    (r"[,;.]$", ""),
)
"""Slips, and other tools' syntax. Applied in turn, to suggest a correction."""


def parse_spec(text: str, base: Path = Path()) -> Requirement | Path:
    """A path is relative to `base`. As in pip, a bare name is a name even if a folder has it."""
    text = re.sub("[\u200b-\u200d\u2060\ufeff]", "", text).replace("\u00a0", " ").strip()
    if "\0" in text:
        raise _not_a_requirement(text)
    if _URL.match(text):
        return _from_url(text)
    requirement = parse_requirement(text)
    if requirement and requirement.url:
        return _from_reference(requirement, requirement.url, base)
    if is_archive(text) or (not requirement and looks_like_path(text)):
        return _from_path(base / os.path.expanduser(text))
    if not requirement:
        raise _not_a_requirement(text)
    if _BARE_VERSION.fullmatch(text):
        raise UsageError(f"{text} is a version, not a package.", hint=f"Write NAME=={text}.")
    if text.endswith((".txt", ".toml")) and os.path.isfile(base / text):
        raise UsageError(f"{text} is a file, not a package.", hint=f"Did you mean -r {text}?")
    return requirement


def editable_spec(text: str) -> str:
    """Return the spec for what follows `-e`, where even a bare name is a folder."""
    text = re.sub(r"""^(["'])(.*)\1""", r"\2", text.strip())
    return text if looks_like_path(text) or ":" in text else f"./{text}"


def looks_like_path(text: str) -> bool:
    head = re.split(r"[;@]", text)[0].strip()
    return not _URL.match(text) and ("/" in head or head[:1] in (".", "~") or is_archive(head))


def _not_a_requirement(text: str) -> UsageError:
    mended = text
    for pattern, replacement in _MENDS:
        mended = re.sub(pattern, replacement, mended[:1000])
        if (requirement := parse_requirement(mended)) and ":" in (requirement.url or ":"):
            hint = f"Did you mean {shown(mended)}?"
            break
    else:
        hint = "Write NAME, NAME==VERSION, NAME>=VERSION, or the path of an sdist or a folder."
    return UsageError(f"{shown(text)[:200]!r} is not a valid requirement.", hint=hint)


def _from_path(path: Path) -> Requirement | Path:
    name = shown(str(path))
    if os.path.isdir(path):
        if any(os.path.isfile(path / file) for file in ("pyproject.toml", "setup.py")):
            return path
        raise UsageError(f"The folder {name} has neither pyproject.toml nor setup.py.")
    if not os.path.isfile(path):
        raise UsageError(f"{name} does not exist.")
    if not is_archive(path.name):
        raise UsageError(
            f"{name} is not an sdist.", hint="If it lists requirements, put -r before it."
        )
    return _named_by_file(url_of(path)) if path.suffix == ".whl" else path


def _from_url(text: str) -> Requirement | Path:
    url, _, marker = text.partition("; ")
    url = url.strip()
    _check_url(url)
    if is_local(url) and not (marker or "#" in url):
        return _from_path(path_of(url))
    if egg := re.search(r"[#&]egg=([^&]+)", url):
        return _direct(egg[1], url, marker)
    return _named_by_file(url, marker)


def _from_reference(requirement: Requirement, url: str, base: Path) -> Requirement | Path:
    """`name @ url`, where other tools also allow a path."""
    if _URL.match(url):
        _check_url(url)
        if not is_local(url):
            return requirement
        path = path_of(url)
    elif looks_like_path(url):
        path = base / os.path.expanduser(url)
        requirement = _direct(
            requirement.name + f"[{','.join(requirement.extras)}]",
            url_of(path),
            str(requirement.marker or ""),
        )
    else:
        raise _not_a_requirement(f"{requirement.name}@{url}")
    _from_path(path)
    return path if os.path.isdir(path) else requirement


def _check_url(url: str) -> None:
    if is_repository(url):
        try:
            parse_repository(url)
        except ValueError as error:
            raise UsageError(f"Cannot use {shown(url)}: {error}.", hint=_GIT_HINT) from None
    elif _VERSION_CONTROL.match(url):
        raise UsageError(f"{shown(url)} is a repository that is not supported.", hint=_GIT_HINT)
    elif not (is_local(url) or (is_remote(url) and is_archive(filename_of(url)))):
        raise UsageError(f"{shown(url)} is not the HTTP or file: URL of an sdist or a wheel.")


def _named_by_file(url: str, marker: str = "") -> Requirement:
    if is_repository(url):
        return _direct(UNNAMED, url, marker)
    if project := project_in(filename_of(url)):
        return _direct(project, url, marker)
    raise UsageError(
        f"{shown(url)} does not say which project it is.", hint=f"Write 'NAME @ {shown(url)}'."
    )


def _direct(name: str, url: str, marker: str) -> Requirement:
    text = f"{name} @ {url.replace(' ', '%20')}" + (f" ; {marker}" if marker else "")
    if requirement := parse_requirement(text):
        return requirement
    raise _not_a_requirement(text)
