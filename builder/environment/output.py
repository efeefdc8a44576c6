"""What a package's code prints."""

import re
from collections import deque
from collections.abc import Callable

from builder.events import Emit, Output
from builder.recipes.diagnosis import unfolded

_KEPT_LINES = 5000
_KEPT_WIDTH = 1000
_NOTABLE = re.compile(
    r"^building '|\berror\b|ld returned 1|implicit declaration|cannot find -l|^\S+\.pyx:\d+:"
)


class HookOutput:
    """Passes output on as events. It keeps the start, the end, and the errors between them."""

    def __init__(self, emit: Emit, without_secrets: Callable[[str], str]) -> None:
        self.watcher: Callable[[tuple[str, ...]], None] = lambda _: None
        self._emit = emit
        self._without_secrets = without_secrets
        self._first: list[str] = []
        self._last: deque[str] = deque()

    @property
    def lines(self) -> list[str]:
        return [*self._first, *self._last]

    def add(self, lines: tuple[str, ...]) -> None:
        lines = tuple(map(self._without_secrets, lines))
        self._emit(Output(lines))
        self.watcher(lines)
        self._last += (line[:_KEPT_WIDTH] for line in unfolded(lines))
        while len(self._last) > _KEPT_LINES:
            line, kept = self._last.popleft(), len(self._first)
            if kept < _KEPT_LINES or (kept < 2 * _KEPT_LINES and _NOTABLE.search(line)):
                self._first.append(line)

    def clear(self) -> None:
        self._first.clear()
        self._last.clear()
