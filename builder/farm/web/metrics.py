"""Report the farm's state to Prometheus."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from starlette.requests import Request
from starlette.responses import Response

from builder.farm.db import status
from builder.farm.web.site import Site

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def metrics(site: Site, request: Request) -> Response:
    return Response(generate_latest(_Collector(site)), media_type=_TEXT_FORMAT)


class _Collector:
    def __init__(self, site: Site) -> None:
        self._site = site

    def collect(self) -> Iterator[Metric]:
        totals = self._site.figures().totals
        with self._site.database.read() as connection:
            workers = status.workers(connection)
        jobs = GaugeMetricFamily("builder_farm_jobs", "Build jobs.", labels=["target", "state"])
        for target, states in totals.targets.items():
            for state, count in states.items():
                jobs.add_metric([target, state], count)
        yield jobs
        conditions = [worker.condition for worker in workers]
        by_condition = {name: conditions.count(name) for name in status.CONDITIONS}
        yield _gauge("workers", "Workers.", "state", by_condition)
        verifications = "Listed wheels by what rebuilding showed, and rebuilds to come."
        yield _gauge("verifications", verifications, "outcome", totals.verifications)
        yield _gauge("failed_jobs", "Failed build jobs.", "cause", totals.failures)
        yield _gauge("failed_attempts", "Failed attempts on record.", "cause", totals.causes)
        for name, description, value in (
            ("files", "Wheels listed.", totals.files),
            ("files_bytes", "Size of the wheels listed.", totals.size),
            ("warned_files", "Listed wheels that have a warning.", totals.warned),
            ("failed_rebuilds", "Listed wheels whose rebuild failed.", totals.failed_rebuilds),
            ("watches", "Projects watched.", totals.watches),
            (
                "failing_watches",
                "Watched projects whose last check failed.",
                totals.failing_watches,
            ),
        ):
            yield GaugeMetricFamily(f"builder_farm_{name}", description, value)


def _gauge(name: str, description: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"builder_farm_{name}", description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
