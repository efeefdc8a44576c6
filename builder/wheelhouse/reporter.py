"""Tells of a good build only once its record is final, and its wheel is in its place."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Self

from builder.events import Emit
from builder.pipeline.outputs import Result
from builder.records.folder import log_of
from builder.records.wheelhouse import Member
from builder.tree.schedule import Observer


@dataclass
class Reporter:
    """An observer that passes failures on at once and, if it `waits`, the rest at its end."""

    observer: Observer
    waits: bool = True
    move_failure: Callable[[Result], Result] = lambda result: result
    members: Sequence[Member] = ()
    """Those whose wheels are in the folder."""
    _waiting: list[Result] = field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        final = {member.wheel.sha256: member for member in self.members}
        for result in self._waiting:
            member = final.get(result.record.wheel.sha256) if result.record.wheel else None
            if member and member.record and (path := member.record_file):
                wheel = path.with_name(member.wheel.filename)
                self.observer.finished(Result(member.record, wheel, log_of(path), path))
            else:
                self.observer.finished(replace(result, wheel=None))

    def watch(self, label: str) -> AbstractContextManager[Emit]:
        return self.observer.watch(label)

    def note(self, text: str) -> None:
        self.observer.note(text)

    def finished(self, result: Result) -> None:
        # It may have been built before, and then found broken.
        self._waiting = [each for each in self._waiting if each.record_file != result.record_file]
        if not result.wheel:
            self.observer.finished(self.move_failure(result))
        elif self.waits:
            self._waiting.append(result)
        else:
            self.observer.finished(result)
