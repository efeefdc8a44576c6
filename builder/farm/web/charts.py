"""Compute the numbers behind the charts. The templates draw them, with no script."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from builder.farm.db import status
from builder.farm.db.database import now

# Seconds in a bar, bars, and how a bar's time is written.
SPANS = {
    "day": (3600, 24, "%H:%M"),
    "week": (6 * 3600, 28, "%a %H:%M"),
    "month": (86400, 30, "%d %b"),
}


@dataclass
class Bar:
    """Count the attempts to build in one period."""

    label: str
    built: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.built + self.failed

    @property
    def success(self) -> float:
        """Return the share of attempts that succeeded, in percent."""
        return 100 * self.built / self.total if self.total else 0


@dataclass(frozen=True)
class Charts:
    """Hold the attempts of one span, by period and by cause of failure."""

    bars: list[Bar]
    causes: list[tuple[str, int]]

    @property
    def overall(self) -> Bar:
        return Bar("", sum(bar.built for bar in self.bars), sum(bar.failed for bar in self.bars))

    @property
    def scale(self) -> int:
        """Return a round, even number that no bar exceeds."""
        tallest = max(2, *(bar.total for bar in self.bars))
        unit: int = max(2, 10 ** int(math.log10(tallest)))
        return math.ceil(tallest / unit) * unit


def start(span: str) -> datetime:
    """Return the time at which a span's first bar starts."""
    step, count, _ = SPANS[span]
    return datetime.fromtimestamp((int(now().timestamp()) // step - count + 1) * step, UTC)


def charts(connection: sa.Connection, span: str) -> Charts:
    step, count, pattern = SPANS[span]
    first = int(start(span).timestamp()) // step
    starts = {
        period: datetime.fromtimestamp(period * step, UTC) for period in range(first, first + count)
    }
    bars = {period: Bar(moment.strftime(pattern)) for period, moment in starts.items()}
    causes = Counter[str]()
    for row in status.history(connection, starts[first], step):
        # A worker's clock may be ahead of this one.
        bar = bars[min(row.period, first + count - 1)]
        if row.cause:
            bar.failed += row.builds
            causes[row.cause] += row.builds
        else:
            bar.built += row.builds
    return Charts(list(bars.values()), causes.most_common())
