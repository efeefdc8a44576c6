"""The texts that Debian's policy asks of a package, and where this kind departs from it."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from builder.pack import environment
from builder.pack.application import Application
from builder.util.text import decode, printable

MARK = "Packed-By"
"""The field by which we know a package that we made."""

_WIDTH = 79
_LONGEST_LICENCE = 10**6
_MOST_NOTICES = 10
_LICENCE_FILE = re.compile(r"(?i)licen[cs]e|copying|copyright|notice")
# The Free Software Foundation's is that of the licence's own text.
_NOTICE = re.compile(
    r"(?im)^\W*(copyright\b(?!.*Free Software Foundation).{0,12}\b\d{4}\b.{0,200})"
)
_ON_PURPOSE = {
    "It is a third party's application, with a virtual environment of its own.": (
        "dir-or-file-in-opt",
        "unusual-interpreter",
    ),
    "Bytecode was compiled for the target, so that the board need not do that.": (
        "package-installs-python-pycache-dir",
    ),
    "builder replaces only a file that has this field.": (f"unknown-field {MARK}",),
    "The wheels' files are as their authors made them, and match the hashes in RECORD.": (
        "custom-library-search-path",
        "embedded-library",
        "executable-not-elf-or-script",
        "hardening-no-relro",
        "library-not-linked-against-libc",
        "script-not-executable",
        "shared-library-is-executable",
        "shared-library-lacks-prerequisites",
        "statically-linked-binary",
        "unstripped-binary-or-object",
        "wrong-path-for-interpreter",
    ),
    "A wheel seldom has manual pages, and any that it has stay below /opt.": ("no-manual-page",),
}


def description(app: Application, summary: str) -> str:
    """Return the field `Description`, given the project's summary."""
    opening = rf"(?i)^({re.escape(app.name)}\b(\s+is\b|[\s:,-]+)\s*)?((an?|the)\s+)?"
    phrase = re.sub(opening, "", summary).removesuffix(".")
    if " " not in phrase:
        phrase = "Python application"
    synopsis = textwrap.shorten(phrase, _WIDTH, placeholder="...")
    details = f"This is {app.name} with its Python dependencies, in a virtual environment."
    if synopsis != phrase:
        details = f"{summary.removesuffix('.'):.1000}. {details}"
    return "\n ".join([synopsis, *textwrap.wrap(details, _WIDTH)])


def copyright_file(app: Application, folder: Path) -> str:
    """List the notices of the distributions that are installed in `folder`."""
    text = (
        "Each Python distribution in this package has its own copyright and licence.\n"
        f"/opt/{app.name}/{environment.BILL} lists the licences, and the .dist-info\n"
        f"folders below /opt/{app.name}/lib have the texts that came with them.\n"
    )
    for dist_info in sorted(folder.glob("lib/*/site-packages/*.dist-info")):
        if notices := [*dict.fromkeys(_notices_in(dist_info))][:_MOST_NOTICES]:
            text += "\n  ".join([f"\n{printable(dist_info.stem)}:", *notices]) + "\n"
    return text


def lintian_overrides(app: Application, copyright_text: str) -> str:
    on_purpose = dict(_ON_PURPOSE)
    if not _NOTICE.search(copyright_text):
        on_purpose["No wheel's licence has a dated one."] = ("copyright-without-copyright-notice",)
    return "".join(
        f"# {reason}\n" + "".join(f"{app.name}: {tag}\n" for tag in tags)
        for reason, tags in on_purpose.items()
    )


def _notices_in(dist_info: Path) -> Iterator[str]:
    for path in sorted(filter(Path.is_file, dist_info.rglob("*"))):
        if _LICENCE_FILE.search(path.name) and path.stat().st_size < _LONGEST_LICENCE:
            notices = _NOTICE.findall(decode(path.read_bytes()))
            yield from (printable(" ".join(notice.split())) for notice in notices)
