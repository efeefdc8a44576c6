"""Generates C again from a `.pyx` file, and holds it to what the old C meant.

A package's authors can give Cython directives from outside the `.pyx` file. The old C shows them.
"""

import re

from builder.errors import BuildFailure, Cause

_MEANINGS = {
    "the division of integers": r"#define CYTHON_FUTURE_DIVISION (1)",
    "`print`": r"(__pyx_builtin_print)\b",
    "the division of C numbers": r"(__Pyx_)(?:div|mod)_\w+\(__pyx_[vt]",
    "the type of C strings": r"#define __Pyx_PyObject_FromString +__Pyx_Py(\w+)_FromString",
    "the encoding of C strings": r'#define __PYX_DEFAULT_STRING_ENCODING "(.+)"',
    "the overflow of C integers": r"(__Pyx_)(?:add|sub|mul)_\w+_checking_overflow\(",
}


def language_level(old_c: str, pyx: str) -> int:
    """Return 3 if the old C has Python 3's ways, and the `.pyx` file did not ask for them."""
    meanings = _meanings(old_c)
    futures = {"division": "the division of integers", "print_function": "`print`"}
    asked = " ".join(re.findall(r"from __future__ import (?:\([^)]*|.*)", pyx))
    return 3 if any(meanings[what] and name not in asked for name, what in futures.items()) else 2


def require_same_meaning(name: str, old_c: str, new_c: str) -> None:
    old, new = _meanings(old_c), _meanings(new_c)
    if changed := [what for what in _MEANINGS if old[what] != new[what]]:
        raise BuildFailure(
            Cause.BUILD_ERROR,
            f"Generating {name} again would change what it means: {', '.join(changed)}.",
            hint="Try a newer release, or patch its Cython directives into the .pyx file.",
        )


def _meanings(c: str) -> dict[str, str | None]:
    found = {what: re.search(pattern, c) for what, pattern in _MEANINGS.items()}
    return {what: match and match[1] for what, match in found.items()}
