"""A distribution's licences, as its metadata declares them."""

from email.message import Message

from cyclonedx import spdx
from cyclonedx.model.license import (
    DisjunctiveLicense,
    License,
    LicenseAcknowledgement,
    LicenseExpression,
)
from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from builder.util.text import printable

_DECLARED = LicenseAcknowledgement.DECLARED
_LONGEST_NAME = 200
# Only classifiers that name one licence in one version. "BSD License" does not.
_CLASSIFIERS = {
    "MIT License": "MIT",
    "ISC License (ISCL)": "ISC",
    "Mozilla Public License 2.0 (MPL 2.0)": "MPL-2.0",
    "Eclipse Public License 2.0 (EPL-2.0)": "EPL-2.0",
    "The Unlicense (Unlicense)": "Unlicense",
    "GNU General Public License v2 or later (GPLv2+)": "GPL-2.0-or-later",
    "GNU General Public License v3 or later (GPLv3+)": "GPL-3.0-or-later",
    "GNU Lesser General Public License v3 or later (LGPLv3+)": "LGPL-3.0-or-later",
}


def licences_of(metadata: Message) -> list[License]:
    """Prefer an SPDX expression, then classifiers, then the first line of free text."""
    expression, text = (
        str(metadata.get(field, "")).strip() for field in ("License-Expression", "License")
    )
    for candidate in filter(None, (expression, text)):
        if identifier := spdx.fixup_id(candidate):
            return [DisjunctiveLicense(id=identifier, acknowledgement=_DECLARED)]
        if _is_expression(candidate):
            return [LicenseExpression(printable(candidate), acknowledgement=_DECLARED)]
    classifiers = (str(each).split(" :: ") for each in metadata.get_all("Classifier", []))
    names = [parts[-1].strip() for parts in classifiers if parts[0] == "License" and parts[1:]]
    names = [name for name in names if name != "OSI Approved"]
    if not names:
        names = (expression or text).splitlines()[:1]
    return [named_licence(name) for name in names if name not in ("", "UNKNOWN")]


def _is_expression(text: str) -> bool:
    try:
        return len(text) < _LONGEST_NAME and canonicalize_license_expression(text) == text
    except InvalidLicenseExpression:
        return False


def named_licence(name: str) -> License:
    """Describe a licence of which only a name is known."""
    if name in _CLASSIFIERS:
        return DisjunctiveLicense(id=_CLASSIFIERS[name], acknowledgement=_DECLARED)
    return DisjunctiveLicense(name=printable(name[:_LONGEST_NAME]), acknowledgement=_DECLARED)
