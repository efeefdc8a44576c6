"""Every error that builder raises on purpose, and the kinds of its warnings."""

import errno
from collections.abc import Iterable, Sequence
from enum import StrEnum

MAKE_ROOM = (
    "Free some space, as with `builder cache prune --older-than 7d`, "
    "or move the cache with BUILDER_CACHE_DIR."
)


class Cause(StrEnum):
    """Why a build failed."""

    NOT_FOUND = "not-found"
    NO_SDIST = "no-sdist"
    REQUIRES_PYTHON = "requires-python"
    INDEX_UNAVAILABLE = "index-unavailable"
    HASH_MISMATCH = "hash-mismatch"
    BAD_SDIST = "bad-sdist"
    IDENTITY_MISMATCH = "identity-mismatch"
    UNRESOLVABLE = "unresolvable"
    NETWORK = "network"
    MISSING_SYSTEM_PACKAGE = "missing-system-package"
    OUT_OF_MEMORY = "out-of-memory"
    TIMEOUT = "timeout"
    LIMIT = "limit"
    BUILD_ERROR = "build-error"
    BAD_WHEEL = "bad-wheel"
    HOST = "host"

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later, the package being blameless."""
        return self in (Cause.INDEX_UNAVAILABLE, Cause.HOST)

    @property
    def exit_status(self) -> int:
        return 3 if self.transient else 1


class WarningKind(StrEnum):
    """What a check can find in a wheel or a wheelhouse. `--accept` takes these."""

    ABI = "abi"
    BOARD = "board"
    COMPILER = "compiler"
    CPU = "cpu"
    DEGRADED = "degraded"
    DROPPED_EXTENSION = "dropped-extension"
    EMPTY = "empty"
    EXTRA = "extra"
    GIT_LFS = "git-lfs"
    IMPORT = "import"
    LOAD = "load"
    MISSING_MODULES = "missing-modules"
    NUMPY = "numpy"
    PAGE_SIZE = "page-size"
    PURE = "pure"
    STATUS = "status"
    UNCHECKED = "unchecked"
    UNMET = "unmet"
    UNREPRODUCIBLE = "unreproducible"


class BuilderError(Exception):
    """The common root: what went wrong, the next step, and the output that shows it."""

    exit_status = 1

    def __init__(self, message: str, *, hint: str = "", lines: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = _encodable(message)
        self.hint = _encodable(hint)
        self.lines = tuple(map(_encodable, lines))


class UsageError(BuilderError):
    """A flag, or a file that the user wrote, is wrong."""

    exit_status = 2


class Cancelled(BuilderError):
    """The caller stopped the work."""

    exit_status = 130

    def __init__(self) -> None:
        super().__init__("Cancelled.")


class BuildFailure(BuilderError):
    """A build cannot go on, for one of the causes that a record names."""

    def __init__(
        self,
        cause: Cause,
        message: str,
        *,
        hint: str = "",
        lines: Sequence[str] = (),
        permanent: bool = False,
    ) -> None:
        """`permanent` says that no retry will help, although the cause is a transient one."""
        super().__init__(message, hint=hint, lines=lines)
        self.cause = cause
        self.permanent = permanent
        self.exit_status = 1 if permanent else cause.exit_status

    @classmethod
    def from_os_error(cls, error: OSError) -> "BuildFailure":
        """What the system refuses is the host's fault, never the package's."""
        place = f": {error.filename}" if error.filename else ""
        hint = MAKE_ROOM if is_disk_full(error) else "Run `builder doctor`."
        return cls(Cause.HOST, f"{error.strerror or error}{place}.", hint=hint)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def _encodable(text: str) -> str:
    """Lone surrogates, from odd file names or a hook's reply, cannot be written to a record."""
    return text.encode(errors="backslashreplace").decode()


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence with the likely correction of `word`, or nothing."""
    import difflib

    matches = difflib.get_close_matches(word, list(known), n=1)
    return f"Did you mean {matches[0]}?" if matches else ""
