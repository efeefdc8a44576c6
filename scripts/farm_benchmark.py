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
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
import msgspec
import sqlalchemy as sa

from builder.errors import Cause
from builder.farm.db import trees
from builder.farm.db.releases import add_targets
from builder.farm.db.schema import (
    Rebuild,
    State,
    application_releases,
    applications,
    builds,
    files,
    jobs,
    projects,
    releases,
    targets,
)
from builder.farm.web import simple
from tests.support.farm import TARGET, Farm
from tests.support.servers import S3, Postgres, wait_for

TARGETS = (TARGET, "trixie-aarch64")
IDLE = "bullseye-armv7l"
ATTEMPTS = ("", "outcome=failed", "cause=build-error", "cause=timeout", f"target={IDLE}")
DEPENDENCIES = 10
APPLICATIONS, MEMBERS = 200, 100
REQUESTS = 300
LARGE = 200


def fill_catalogue(farm: Farm, file_count: int) -> dict[str, int]:
    """Fill the catalogue, and return each project's number of releases: 4, 40 or 200.

    For every ten files there is a failed job, and one that is queued in the catalogue alone, on
    a target that no worker takes. Builds are 20 s apart, and one wheel in twenty is reproduced.
    Half the applications are for that target, and so lack wheels.
    """
    sizes: dict[str, int] = {}
    left = file_count // len(TARGETS)
    while left > 0:
        n = len(sizes)
        sizes[f"project-{n}"] = size = min(left, 4 if n % 50 else 40 if n % 1000 else LARGE)
        left -= size
    is_sqlite, sha256 = farm.jobstore.database.is_sqlite, "5e" * 32

    def copy(table: sa.Table, source: sa.FromClause, where: Any = True, **values: object) -> None:
        columns = [v if isinstance(v, sa.ColumnElement) else sa.literal(v) for v in values.values()]
        query = sa.select(*columns).select_from(source).where(where)
        connection.execute(table.insert().from_select(values, query))

    def moment(number: Any, last: int) -> Any:
        seconds = int(time.time()) - 20 * (last - number)
        if is_sqlite:
            return sa.func.strftime("%Y-%m-%d %H:%M:%S.000000", seconds, "unixepoch")
        return sa.func.to_timestamp(seconds)

    def json(value: object) -> Any:
        return sa.literal_column(f"'{msgspec.json.encode(value).decode()}'")

    with farm.jobstore.database.write() as connection:
        add_targets(connection, [*TARGETS, IDLE])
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
        job = {"release_id": releases.c.id, "kind": "build"}
        job["since"] = moment(releases.c.id, len(rows))
        every = releases.join(targets, targets.c.name.in_(TARGETS))
        copy(jobs, every, target=targets.c.name, state="built", **job)
        # Half the failures are in ten large groups, and the rest are each alone.
        group = sa.case((releases.c.id % 10 == 0, releases.c.id % 100), else_=releases.c.id)
        name = sa.cast(group + 10**11, sa.Text)
        cause = sa.case((releases.c.id % 10 == 0, "missing-system-package"), else_="build-error")
        failure = {"cause": cause, "failure_group": name}
        failure["reason"] = cause + ": The package does not compile for this target: error " + name
        copy(jobs, releases, releases.c.id % 5 == 0, target=IDLE, state="failed", **job, **failure)
        copy(jobs, releases, releases.c.id % 5 == 1, target=IDLE, state="queued", **job)
        attempt = {"job_id": jobs.c.id, "outcome": jobs.c.state, "cause": jobs.c.cause}
        attempt |= {"message": jobs.c.reason, "worker": "none", "seconds": 1.0}
        copy(builds, jobs, jobs.c.state != "queued", finished=jobs.c.since, **attempt)
        stem = sa.func.replace(releases.c.project, "-", "_", type_=sa.Text)
        needs = [f"project-{n}" for n in range(DEPENDENCIES)]
        copy(
            files,
            builds.join(jobs).join(releases),
            jobs.c.state == "built",
            target=jobs.c.target,
            filename=stem + "-" + releases.c.version + "-py3-none-any.whl",
            release_id=releases.c.id,
            build_id=builds.c.id,
            sha256=sha256,
            size=100_000,
            metadata_sha256=sha256,
            requires_python=">=3.9",
            builder_abi="cp311",
            apt_dependencies=json(["libffi8"]),
            requires_dist=json([f"{need}>=1" for need in needs]),
            pip_dependencies=json(needs),
            verdict=sa.case((releases.c.id % 20 == 0, "reproduced"), else_="unchecked"),
            published=builds.c.finished,
            warned=False,
        )
        resolved = {"sources": json([]), "requirements": json({"roots": []}), "options": json({})}
        resolved |= {"priority": 0, "turn": 1, "checked": moment(0, 0)}
        is_built, own = jobs.c.state == "built", trees.AUTOMATIC_ID
        place = {"id": own, "label": own, "target": jobs.c.target, "automatic": True}
        copy(applications, jobs, is_built, **place, **resolved)
        copy(application_releases, jobs, is_built, application_id=own, release_id=jobs.c.release_id)
        for n in range(APPLICATIONS):
            key, target = f"{n:x}", (TARGET, IDLE)[n % 2]
            place = {"id": key, "label": f"app-{n}", "target": target}
            copy(applications, targets, targets.c.name == target, **place, **resolved)
            members = releases.c.id.between(n * MEMBERS + 1, (n + 1) * MEMBERS)
            copy(
                application_releases,
                releases,
                members,
                application_id=key,
                release_id=releases.c.id,
            )
    if not is_sqlite:
        # What autovacuum would have done while a catalogue of this size grew.
        with farm.jobstore.database.read() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql("VACUUM ANALYZE")
    return sizes


def time_pages(farm: Farm, sizes: dict[str, int]) -> None:
    chance, names = random.Random(1), list(sizes)
    large = [name for name, size in sizes.items() if size == LARGE] or names
    log = "".join(f"2025-01-01T00:00:00,000   gcc -O2 -c src/module{n}.c\n" for n in range(2500))
    farm.publish("logged", "1", log=log, requires=["project-1"])
    farm.publish("logged", "2", log=log, cause=Cause.BUILD_ERROR)
    ((last,),) = farm.rows(sa.select(sa.func.max(builds.c.id)))
    keys = [row.id for row in farm.rows(trees.named_query())]
    depths = [f"{int(time.time() - 20 * n) * 10**6}-1" for n in range(0, sum(sizes.values()), 999)]

    def any_of(choices: Sequence[object], pattern: str) -> Callable[[], str]:
        return lambda: pattern.format(chance.choice(choices))

    index = f"/{TARGET}/simple/"
    filters = [
        f"state={state}&target={target}&cause={cause}"
        for state in ("", *State)
        for target in ("", TARGET, IDLE)
        for cause in ("", "build-error", "timeout")
    ]
    pages = [
        ("index: a project, HTML", any_of(names, index + "{}/"), "text/html"),
        ("index: a project, JSON", any_of(names, index + "{}/"), simple.JSON),
        (f"index: a project of {LARGE} releases", any_of(large, index + "{}/"), simple.JSON),
        (f"index: all {len(names):,} projects", lambda: index, simple.JSON),
        ("project page", any_of(names, "/project/{}/"), "text/html"),
        (f"project page, {LARGE} releases", any_of(large, "/project/{}/"), "text/html"),
        ("project JSON", any_of(names, "/project/{}/json"), "*/*"),
        ("search", any_of(names, "/search?q={}"), "text/html"),
        ("search, misspelt", any_of([n[7:] for n in names], "/search?q=porject{}"), "text/html"),
        ("build page, 2,500 log lines", any_of([last - 1, last], "/build/{}/"), "text/html"),
        ("application page", any_of(keys, "/application/{}"), "text/html"),
        ("front page", lambda: "/", "text/html"),
        ("/targets", lambda: "/targets", "text/html"),
        ("/jobs", lambda: "/jobs", "text/html"),
        ("/jobs, any filter", any_of(filters, "/jobs?{}"), "text/html"),
        ("/jobs, failures", any_of(range(1, 99), "/jobs?state=failed&groups={}"), "text/html"),
        ("/jobs, one group", any_of(range(10), "/jobs?group=1000000000{}0"), "text/html"),
        ("/jobs, any later page", any_of(depths, "/jobs?after={}"), "text/html"),
        ("/jobs, wheels", any_of(["listed", *Rebuild], "/jobs?wheel={}"), "text/html"),
        ("/jobs, attempts", any_of(ATTEMPTS, "/jobs?span=month&{}"), "text/html"),
        ("/queue, first 20 pages", any_of(range(1, 21), "/queue?page={}"), "text/html"),
        ("/stats", any_of(["day", "week", "month"], "/stats?span={}"), "text/html"),
        ("/metrics", lambda: "/metrics", "*/*"),
    ]
    print(f"{REQUESTS} requests each, one at a time, in ms:{'median':>11}{'95%':>8}{'most':>8}")
    with httpx.Client(base_url=farm.serve(), timeout=120) as client:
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
    queued = farm.status()["targets"][TARGET]["queued"]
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
        time_pages(farm, sizes)
        load()
        if not arguments.pages_only:
            time_dispatch(farm, arguments.workers, arguments.seconds)
            load()


if __name__ == "__main__":
    main()
