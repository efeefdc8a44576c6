"""The subscriber that gathers a record's timings and warnings."""

import time
from datetime import UTC, datetime

from builder.events import Emit, Event, Nested, PhaseFinished, PhaseStarted, Warned
from builder.records.model import BuildWarning


class Journal:
    """Notes what a record needs of each event, and passes the event on."""

    def __init__(self, forward: Emit) -> None:
        self._forward = forward
        self.started = datetime.now(UTC).replace(microsecond=0)
        self.timings: dict[str, float] = {}
        self.warnings: list[BuildWarning] = []
        self._phase_started = 0.0

    def __call__(self, event: Event) -> None:
        self.note(event)
        self._forward(event)

    def note(self, event: Event) -> None:
        match event:
            case PhaseStarted():
                self._phase_started = time.monotonic()
            case PhaseFinished(phase):
                elapsed = time.monotonic() - self._phase_started
                self.timings[phase.value] = round(self.timings.get(phase, 0) + elapsed, 3)
            case Warned(kind, message) if BuildWarning(kind, message) not in self.warnings:
                self.warnings.append(BuildWarning(kind, message))
            case Nested(Warned("index") as warning):
                # An index is reported down only once, to whichever build met it first.
                self.note(warning)
