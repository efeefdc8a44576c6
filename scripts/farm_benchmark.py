"""Time the farm alone. THE BUILD STEP IS REPLACED by one that makes a tiny wheel at once.

    .venv/bin/python -m scripts.farm_benchmark [--files 1000000] [--jobs 100000] [--defaults]

The catalogue is filled by SQL, with no files behind it. Jobs then go the whole way: queued,
claimed, stored and published.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx
import sqlalchemy as sa

from builder.farm import simple
from builder.farm.database import now
from builder.farm.releases import add_targets
from builder.farm.schema import Moment, builds, files, jobs, projects, releases, targets
from tests.support.farm import TARGET, Farm
from tests.support.servers import S3, Postgres, wait_for

TARGETS = (TARGET, "trixie-aarch64")
REQUESTS = 300
LARGE = 200


def fill_catalogue(farm: Farm, file_count: int) -> dict[str, int]:
    """Fill the catalogue, and return each project's number of releases: 4, 40 or 200."""
    sizes: dict[str, int] = {}
    left = file_count // len(TARGETS)
    while left > 0:
        n = len(sizes)
        sizes[f"project-{n}"] = size = min(left, 4 if n % 50 else 40 if n % 1000 else LARGE)
        left -= size
    moment, sha256 = sa.literal(now().replace(year=2020), Moment()), sa.literal("5e" * 32)

    def copy(table: sa.Table, source: sa.FromClause, **values: object) -> None:
        columns = [v if isinstance(v, sa.ColumnElement) else sa.literal(v) for v in values.values()]
        connection.execute(
            table.insert().from_select(values, sa.select(*columns).select_from(source))
        )

    with farm.jobstore.database.write() as connection:
        add_targets(connection, TARGETS)
        connection.execute(
            projects.insert(), [{"name": name, "summary": "A project."} for name in sizes]
        )
        rows = [
            {"project": name, "version": f"1.{n}.1", "version_key": f"1.{n}.1"}
            for n in range(LARGE)
            for name, size in sizes.items()
            if n < size
        ]
        connection.execute(releases.insert().returning(releases.c.id), rows)
        every = releases.join(targets, sa.true())
        copy(
            jobs,
            every,
            release_id=releases.c.id,
            target=targets.c.name,
            kind="build",
            state="built",
            since=moment,
        )
        copy(
            builds,
            jobs,
            job_id=jobs.c.id,
            outcome="built",
            worker="none",
            finished=moment,
            seconds=1.0,
        )
        stem = (
            sa.func.replace(releases.c.project, "-", "_", type_=sa.Text) + "-" + releases.c.version
        )
        copy(
            files,
            builds.join(jobs).join(releases),
            target=jobs.c.target,
            filename=stem + "-py3-none-any.whl",
            release_id=releases.c.id,
            build_id=builds.c.id,
            sha256=sha256,
            size=100_000,
            metadata_sha256=sha256,
            requires_python=">=3.9",
            builder_abi="cp311",
            apt_dependencies=sa.literal_column("'[]'"),
            published=moment,
        )
    if not farm.jobstore.database.is_sqlite:
        # What autovacuum would have done while a catalogue of this size grew.
        with farm.jobstore.database.read() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql("VACUUM ANALYZE projects, releases, jobs, builds, files")
    return sizes


def time_pages(url: str, sizes: dict[str, int]) -> None:
    chance, names = random.Random(1), list(sizes)
    large = [name for name, size in sizes.items() if size == LARGE] or names

    def any_of(choices: list[str], pattern: str) -> Callable[[], str]:
        return lambda: pattern.format(chance.choice(choices))

    index = f"/{TARGET}/simple/"
    pages = [
        ("index: a project, HTML", any_of(names, index + "{}/"), "text/html"),
        ("index: a project, JSON", any_of(names, index + "{}/"), simple.JSON),
        (f"index: a project of {LARGE} releases", any_of(large, index + "{}/"), simple.JSON),
        (f"index: all {len(names):,} projects", lambda: index, simple.JSON),
        ("project page", any_of(names, "/project/{}/"), "text/html"),
        (f"project page, {LARGE} releases", any_of(large, "/project/{}/"), "text/html"),
        ("project JSON", any_of(names, "/project/{}/json"), "*/*"),
        ("search", any_of(names, "/search?q={}"), "text/html"),
    ]
    print(f"{REQUESTS} requests each, one at a time, in ms:{'median':>11}{'95%':>8}{'most':>8}")
    with httpx.Client(base_url=url, timeout=120) as client:
        for label, path, accept in pages:
            times = []
            for _ in range(REQUESTS):
                started = time.perf_counter()
                client.get(path(), headers={"Accept": accept}).raise_for_status()
                times.append(1000 * (time.perf_counter() - started))
            cuts = statistics.quantiles(times, n=20)
            print(f"  {label:40}{cuts[9]:8.1f}{cuts[18]:8.1f}{max(times):8.0f}", flush=True)


def time_queueing(farm: Farm, count: int) -> None:
    started = time.monotonic()
    for number in range(count // 10):
        farm.submit(f"queued-{number}", *map(str, range(1, 11)))
    seconds = time.monotonic() - started
    queued = farm.status()["jobs"]["queued"]
    print(
        f"Queued {queued:,} jobs in {seconds:.0f} s: {queued / seconds:.0f} a second.", flush=True
    )


def time_dispatch(farm: Farm, worker_count: int, seconds: float) -> None:
    def newest() -> int:
        return int(farm.rows(sa.select(sa.func.max(builds.c.id)))[0][0])

    first = newest()
    workers = [farm.worker() for _ in range(worker_count)]
    for worker in workers:
        worker.wait_to_say("published")
    wait_for(lambda: newest() > first + 50)
    before, started = newest(), time.monotonic()
    time.sleep(seconds)
    done, seconds = newest() - before, time.monotonic() - started
    print(f"{worker_count} workers did {done:,} jobs in {seconds:.0f} s: {done / seconds:.1f}/s.")
    for worker in workers:
        worker.popen.terminate()
    for worker in workers:
        worker.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=30, help="how long the workers run")
    parser.add_argument("--defaults", action="store_true", help="use SQLite and a folder")
    parser.add_argument("--pages-only", action="store_true", help="queue and dispatch no jobs")
    arguments = parser.parse_args()
    print(parser.description, flush=True)

    def load() -> None:
        print(f"  (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="farm-benchmark-")))
        settings = {}
        if not arguments.defaults:
            settings = stack.enter_context(Postgres(durable=True)).new_database()
            settings |= stack.enter_context(S3()).new_store()
        farm = stack.enter_context(Farm(folder, verify_share=0, **settings))
        sizes = fill_catalogue(farm, arguments.files)
        print(f"The catalogue lists {farm.status()['files']:,} files.", flush=True)
        if not arguments.pages_only:
            time_queueing(farm, arguments.jobs)
        load()
        time_pages(farm.serve(), sizes)
        load()
        if not arguments.pages_only:
            time_dispatch(farm, arguments.workers, arguments.seconds)
            load()


if __name__ == "__main__":
    main()
