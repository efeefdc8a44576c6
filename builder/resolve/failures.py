"""Failures that say which project stands in the way, so that a caller can go on without it."""

from collections.abc import Iterator
from contextlib import contextmanager

from builder.errors import BuildFailure, Cause


class ProjectFailure(BuildFailure):
    def __init__(self, project: str, failure: BuildFailure, cause: Cause | None = None) -> None:
        """`cause` is that of the resolution as a whole, where it is not `failure`'s."""
        super().__init__(
            cause or failure.cause,
            failure.message,
            hint=failure.hint,
            lines=failure.lines,
            permanent=failure.permanent,
        )
        self.project = project
        self.own = failure


@contextmanager
def concerning(project: str) -> Iterator[None]:
    try:
        yield
    except BuildFailure as failure:
        if type(failure) is not BuildFailure:  # It says more than we could.
            raise
        raise ProjectFailure(project, failure) from None
