"""What a package's code prints."""

from collections import deque

from builder.events import Emit, Output
from builder.recipes.diagnosis import unfolded
from builder.util.text import without_credentials

_KEPT_LINES = 5000
_KEPT_WIDTH = 1000


class HookOutput:
    """Passes output on as events, and keeps the start and the end of it for diagnosis."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=_KEPT_LINES)

    @property
    def lines(self) -> list[str]:
        return [*self._first, *self._last]

    def add(self, lines: tuple[str, ...]) -> None:
        lines = tuple(map(without_credentials, lines))
        self._emit(Output(lines))
        lines = tuple(unfolded(lines))
        room = _KEPT_LINES - len(self._first)
        self._first += (line[:_KEPT_WIDTH] for line in lines[:room])
        self._last += (line[:_KEPT_WIDTH] for line in lines[room:][-_KEPT_LINES:])

    def clear(self) -> None:
        self._first.clear()
        self._last.clear()
