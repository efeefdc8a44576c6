"""Keeps secrets out of records and logs.

Variables and config settings are inputs, so a record must pin them. A value that may be secret is
pinned by a salted digest, and whoever builds again gives the value again.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache

import msgspec

from builder.errors import UsageError
from builder.records.recipe import Recipe
from builder.util.url_secrets import HIDDEN, without_secrets

CONCEALED = "secret:scrypt:"

_SECRET_NAME = re.compile(
    r"(?i)token|secret|passw|passphrase|credential|apikey|(^|[\W_])(key|pass|pwd|pin|pat|auth)s?($|[\W_])"
)
_NAMES_FLAGS = re.compile(
    r"(?i)(flags|args|options?|opts|libs|path|dirs?|prefix|root|home|version|features?|type"
    r"|generator|targets?|arch|backend|compiler|requires)$"
    r"|^(cc|cxx|fc|f77|ar|as|ld|lang|lc_\w+|tz|source_date_epoch|cmake\..*|.*_version_for_.*)$"
)
_PLAIN_VALUE = re.compile(r"[A-Za-z]{0,8}|\d{1,6}(\.\d+)*|--?[A-Za-z][\w-]*(=[A-Za-z]{0,8})?")
_ASSIGNMENT = re.compile(r"([\w.-]+)=(\S+)")
_URL_THAT_MAY_HOLD_ONE = re.compile(r"://[^/\s]*@|://[^/\s]+/\S|://\S+\?")
_SHORTEST_HIDDEN = 4

Change = Callable[[str, str], str]
"""Takes a name and a value, and gives the value to put in its place."""


def may_be_secret(name: str, value: str) -> bool:
    """Say whether a value is not known to be a flag, a path, a number or a short word."""
    if not value or value.startswith(CONCEALED):
        return False
    if _SECRET_NAME.search(name):
        return value.lower() not in ("0", "1", "true", "false", "on", "off", "yes", "no")
    if _URL_THAT_MAY_HOLD_ONE.search(value) or any(_inner_secrets(value)):
        return True
    return not (_NAMES_FLAGS.search(name) or _PLAIN_VALUE.fullmatch(value))


def concealer(source_sha256: str) -> Change:
    """Return what replaces a secret by its digest. The same inputs give the same record."""
    return lambda name, value: (
        _digest(source_sha256, name, value) if may_be_secret(name, value) else value
    )


def revealer(source_sha256: str, given: Recipe) -> Change:
    """Return what replaces a digest by the value in `given` that has it."""

    def reveal(name: str, value: str) -> str:
        if not value.startswith(CONCEALED):
            return value
        offered = [text for key, text in _values(given) if key == name]
        for text in offered:
            if _digest(source_sha256, name, text) == value:
                return text
        problem = "and the one given is another" if offered else "since it may be secret"
        raise UsageError(
            f"The record has only a digest of the value of {name:.100}, {problem}.",
            hint="Give the build's value again, with --env, -C or --recipe-dir.",
        )

    return reveal


def hider(recipe: Recipe, command: str = "") -> Callable[[str], str]:
    """Return what takes the secrets of URLs, a recipe and a command line out of a text."""
    values = [value for name, value in _values(recipe) if may_be_secret(name, value)]
    parts = {line for value in values for line in value.splitlines()}
    parts.update(secret for text in (*values, command) for secret in _inner_secrets(text))
    long_first = sorted((p for p in parts if len(p) >= _SHORTEST_HIDDEN), key=len, reverse=True)
    if not long_first:
        return without_secrets
    pattern = re.compile("|".join(map(re.escape, long_first)))
    return lambda text: without_secrets(pattern.sub(HIDDEN, text))


def with_changed_values(recipe: Recipe, change: Change) -> Recipe:
    return msgspec.structs.replace(
        recipe,
        environment=changed_variables(recipe.environment, change),
        config_settings={
            key: change(key, value)
            if isinstance(value, str)
            else tuple(change(key, each) for each in value)
            for key, value in recipe.config_settings.items()
        },
    )


def changed_variables(variables: Mapping[str, str], change: Change) -> dict[str, str]:
    return {name: change(name, value) for name, value in variables.items()}


def _values(recipe: Recipe) -> Iterator[tuple[str, str]]:
    yield from recipe.environment.items()
    for key, value in recipe.config_settings.items():
        yield from ((key, each) for each in ([value] if isinstance(value, str) else value))


def _inner_secrets(value: str) -> Iterator[str]:
    """Yield the values of flags such as `-DAPI_TOKEN=...`."""
    for name, text in _ASSIGNMENT.findall(value):
        if _SECRET_NAME.search(name.removeprefix("-D")) and not _PLAIN_VALUE.fullmatch(text):
            yield text.strip("\\\"'")


@cache
def _digest(source_sha256: str, name: str, value: str) -> str:
    salt, secret = (text.encode(errors="surrogateescape") for text in (source_sha256 + name, value))
    return CONCEALED + hashlib.scrypt(secret, salt=salt, n=2**14, r=8, p=1, dklen=32).hex()
