"""Why a build failed, read from its output by the rules in `rules.toml`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from builder.errors import BuildFailure, Cause
from builder.util.text import without_credentials

_URL = re.compile(r"\b(?:https?|ftp|git|ssh)://[^\s'\"<>`]*[^\s'\"<>`.,;:)\]]")
_HOST = re.compile(r"host='([\w.-]+)', port=(\d+)\): Max retries exceeded with url: (\S+)")
_FETCHING = re.compile(r"(?i)could not open|download|fetch|clon|unable to access|url|curl|wget")
_ADVICE = re.compile(r"(?i)\bsee\b|details|documentation|more info|guide|deprecat|report")
_LAST_WORDS = re.compile(r"(?i)^[\w.]*(error|exception)\b|\berror\b[: ]")
_CMAKE_ERROR = re.compile(r"^CMake Error (?:at|in) .*:\n((?:  .+\n?){1,5})", re.MULTILINE)
_BYTES = re.compile(r"""(?:^|\s)b['"]""")
_QUOTED_SOURCE = re.compile(r" +\d+ \| ")
_WIDEST_LINE = 500
_MOST_FINDINGS = 8


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    cause: Cause
    message: str
    patterns: tuple[str, ...]
    hint: str = ""
    category: str = ""
    subject: str = ""
    flag: str = ""
    quiet: bool = False


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    message: str
    hint: str = ""
    lines: tuple[str, ...] = ()
    rule: str = ""
    category: str = ""
    subject: str = ""
    version: str = ""
    flag: str = ""
    quiet: bool = False
    at: int = 0
    """The number of the line."""

    def failure(self) -> BuildFailure:
        return BuildFailure(self.cause, self.message, hint=self.hint, lines=self.lines)


@cache
def rules() -> list[Rule]:
    text = (Path(__file__).parent / "rules.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Rule]])["rule"]


def diagnose(lines: Sequence[str]) -> Diagnosis:
    """Return the likeliest cause."""
    return next(each for each in findings(lines) if not each.quiet)


def findings(lines: Sequence[str]) -> list[Diagnosis]:
    """List all that the rules see, likeliest first. The last one is there whatever the output."""
    lines = [without_credentials(line[:_WIDEST_LINE]) for line in unfolded(lines)]
    text = "\n".join("" if _QUOTED_SOURCE.match(line) else line for line in lines)
    found = [each for rule in rules() for each in _matches(rule, text, lines)]
    # A failed download, a missing program or a wrong flag stops a build at once, or not at all.
    if errors := [each.at for each in found if each.category == "compiler"]:
        found.sort(
            key=lambda each: (
                each.category in ("network", "program", "x86") and each.at < min(errors)
            )
        )
    return [*found, _unrecognised(lines)]


def unfolded(lines: Iterable[str]) -> Iterator[str]:
    """Split the one `b'...\\n...'` in which old scripts print a command's whole output."""
    for line in lines:
        yield from line.split("\\n") if _BYTES.search(line) else (line,)


def _matches(rule: Rule, text: str, lines: Sequence[str]) -> Iterator[Diagnosis]:
    matches = [m for pattern in rule.patterns for m in re.finditer(pattern, text, re.MULTILINE)]
    # What is missing last is what stopped the build; a compiler's first error explains the rest.
    matches.sort(key=lambda match: match.end(), reverse=rule.category != "compiler")
    by_subject: dict[str, re.Match[str]] = {}
    for match in matches:
        by_subject.setdefault(match.groupdict().get("subject") or rule.subject, match)
    for subject, match in list(by_subject.items())[:_MOST_FINDINGS]:
        at = text.count("\n", 0, match.end())
        if rule.category == "network":
            subject = _wanted_url(lines, at)
        version = match.groupdict().get("version") or ""
        yield Diagnosis(
            cause=rule.cause,
            message=rule.message.format(subject=subject[:200], version=version),
            hint=rule.hint,
            lines=_around(lines, at),
            rule=rule.name,
            category=rule.category,
            subject=subject,
            version=version,
            flag=rule.flag,
            quiet=rule.quiet,
            at=at,
        )


def _wanted_url(lines: Sequence[str], at: int) -> str:
    if hosts := _HOST.findall("\n".join(lines)):
        host, port, path = hosts[-1]
        origins = {"443": f"https://{host}", "80": f"http://{host}"}
        return f"{origins.get(port, f'http://{host}:{port}')}{path}"
    urls = [
        (not _FETCHING.search(line), abs(number - at), url)
        for number, line in enumerate(lines)
        for url in _URL.findall(line)
        if not _ADVICE.search(line.replace(url, ""))
    ]
    if urls:
        return str(min(urls)[2])
    host = re.search(r"(?i)resolve host(?: address)?:? \W?([\w-]+\.[\w.-]+)", lines[at])
    return host[1] if host else "a server"


def _unrecognised(lines: Sequence[str]) -> Diagnosis:
    written = [number for number, line in enumerate(lines) if line.strip()]
    errors = [number for number in written[-60:] if _LAST_WORDS.search(lines[number])]
    hint = "Read the log, or look around with `builder shell`."
    if not written:
        return Diagnosis(Cause.BUILD_ERROR, "The package's build failed, saying nothing.", hint)
    at = (errors or written)[-1]
    reason, shown = lines[at], _around(lines, at, 7)
    # A wrapper's traceback says only that CMake failed. CMake's first error says why.
    if "cmake" in reason.lower() and (error := _CMAKE_ERROR.search("\n".join(lines))):
        reason = " ".join(error[1].split())
        shown = _around(lines, error.string.count("\n", 0, error.start()), 0)
    message = f"The package's build failed: {reason.strip():.200}"
    return Diagnosis(Cause.BUILD_ERROR, message, hint, shown, category="unrecognised")


def _around(lines: Sequence[str], at: int, before: int = 2) -> tuple[str, ...]:
    return tuple(line[:240] for line in lines[max(0, at - before) : at + 3] if line.strip())
