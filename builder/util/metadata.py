"""Core metadata files, read as leniently as pip reads them. Callers judge what is in them."""

import re
from collections.abc import Iterable
from email.message import Message
from email.parser import HeaderParser

MAX_METADATA_SIZE = 16 * 10**6


def dist_info_folders(names: Iterable[str]) -> list[str]:
    """List the `.dist-info` folders among a wheel's members. A sound wheel has one."""
    tops = {name.partition("/")[0] for name in names}
    return sorted(top for top in tops if top.endswith(".dist-info"))


def without_description(data: bytes) -> bytes:
    """Drop what follows the headers, which is most of a METADATA file."""
    return re.split(rb"\r?\n\r?\n", data, maxsplit=1)[0]


def parse_headers(data: bytes) -> Message:
    """Parse the headers of a METADATA, PKG-INFO or WHEEL file."""
    return HeaderParser().parsestr(without_description(data).decode("utf-8-sig", "replace"))
