"""Run real builds on three workers, with kills, a crash of the database and a failing index.

    .venv/bin/python -m scripts.farm_chaos [--builds 200] [--defaults]

It passes if no job is lost, none is published twice, and no listed file was ever partial.
"""

import argparse
import hashlib
import io
import random
import re
import signal
import sys
import tempfile
import threading
import time
import zipfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import httpx
import sqlalchemy as sa

from builder.farm.db.database import DatabaseUnavailable
from builder.farm.db.schema import ACTIVE, Kind, Outcome, builds, files, jobs
from builder.farm.web import simple
from builder.settings import Settings
from tests.support.farm import TARGET, Farm, Process, listed
from tests.support.index import LoopbackIndex, Reply
from tests.support.projects import tiny_sdist
from tests.support.servers import S3, Postgres

WORKERS = 3
VERSIONS = 10


class Reader(threading.Thread):
    """Download each file the moment it is listed, and again at the end."""

    def __init__(self, url: str) -> None:
        super().__init__(daemon=True)
        self.url = url
        self.hashes: dict[str, str] = {}
        self.problems: list[str] = []
        self.done = threading.Event()

    def run(self) -> None:
        with httpx.Client(headers={"Accept": simple.JSON}, timeout=60) as client:
            while not self.done.wait(1):
                self._read(client, everything=False)
            self._read(client, everything=True)

    def _read(self, client: httpx.Client, *, everything: bool) -> None:
        root = f"{self.url}/{TARGET}/simple/"
        try:
            for project in client.get(root).raise_for_status().json()["projects"]:
                page = f"{root}{project['name']}/"
                for file in client.get(page).raise_for_status().json()["files"]:
                    name, sha256 = file["filename"], file["hashes"]["sha256"]
                    if everything or name not in self.hashes:
                        content = client.get(page + file["url"]).raise_for_status().content
                        whole = hashlib.sha256(content).hexdigest() == sha256
                        if not whole or zipfile.ZipFile(io.BytesIO(content)).testzip():
                            self.problems.append(f"{name} was listed and not whole")
                    if self.hashes.setdefault(name, sha256) != sha256:
                        self.problems.append(f"{name} changed its bytes")
        except httpx.HTTPError as error:
            is_outage = (
                isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 503
            )
            if everything or not is_outage:
                self.problems.append(f"the server failed: {error}")


def progress(farm: Farm) -> tuple[int, int] | None:
    """Count the files published and the jobs left, unless the database is down."""
    try:
        published = farm.rows(sa.select(sa.func.count()).select_from(files))[0][0]
        return published, farm.rows(sa.select(sa.func.count()).where(jobs.c.state.in_(ACTIVE)))[0][
            0
        ]
    except DatabaseUnavailable:
        return None


def run_with_faults(
    farm: Farm, index: LoopbackIndex, postgres: Postgres | None, count: int, seed: int
) -> tuple[Counter[str], list[Process]]:
    """Run workers until no job is left. Faults come at set points of the progress."""
    chance, started = random.Random(seed), time.monotonic()
    harm: Counter[str] = Counter()
    workers = [farm.worker("--name", f"worker-{n}", real=True) for n in range(WORKERS)]
    everyone = list(workers)

    def kill() -> str:
        number = chance.randrange(WORKERS)
        how = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
        time.sleep(chance.random())
        workers[number].popen.send_signal(how)
        workers[number].popen.wait()
        workers[number] = farm.worker("--name", f"worker-{number}", real=True)
        everyone.append(workers[number])
        return f"a worker got {how.name}"

    def crash_database() -> str:
        assert postgres
        postgres.stop()
        time.sleep(10)
        postgres.start()
        return "the database was down for 10 s"

    def fail_index() -> str:
        index.always("*", Reply(503))
        time.sleep(30)
        index.mend()
        return "the index answered 503 for 30 s"

    plan = [(chance.uniform(0.02, 0.98), kill) for _ in range(max(3, count // 10))]
    plan += [(0.3, fail_index), *([(0.6, crash_database)] if postgres else [])]
    plan.sort(key=lambda step: step[0])
    while time.monotonic() - started < 300 + 10 * count:
        time.sleep(0.5)
        if (state := progress(farm)) is None:
            continue
        if plan and state[0] >= plan[0][0] * count:
            harm[what := plan.pop(0)[1]()] += 1
            print(
                f"{time.monotonic() - started:5.0f} s, {state[0]:3} published: {what}", flush=True
            )
        elif not state[1]:
            break
    return harm, everyone


def judge(farm: Farm, reader: Reader, specs: list[str]) -> list[str]:
    states = farm.states()
    problems = [f"{spec} is {states.get(spec)}" for spec in specs if states.get(spec) != "built"]
    published = sa.select(sa.func.count()).select_from(builds.join(jobs))
    published = published.where(jobs.c.kind == Kind.BUILD, builds.c.outcome == Outcome.BUILT)
    projects = {spec.partition("==")[0] for spec in specs}
    counts = {
        "publications": farm.rows(published)[0][0],
        "files listed": sum(len(listed(reader.url, project)) for project in projects),
        "files downloaded": len(reader.hashes),
    }
    problems += [f"{n} {what}, not {len(specs)}" for what, n in counts.items() if n != len(specs)]
    farm.run("check", "--thorough")
    return problems + reader.problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--builds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--defaults", action="store_true", help="use SQLite and a folder")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="farm-chaos-"))
    print(f"The workers' logs are in {folder}.", flush=True)
    with ExitStack() as stack:
        index = stack.enter_context(LoopbackIndex())
        postgres, settings = None, {}
        if not arguments.defaults:
            postgres = stack.enter_context(Postgres(durable=True))
            settings = postgres.new_database() | stack.enter_context(S3()).new_store()
        farm = stack.enter_context(Farm(folder, index.url, verify_share=0.1, **settings))
        farm.environment["BUILDER_CACHE_DIR"] = str(Settings.load().cache_dir)
        # No earlier run's results may stand in for this one's builds.
        run = folder.name.rpartition("-")[2].replace("_", "x")
        specs = [
            f"chaos-{run}{n // VERSIONS}=={n % VERSIONS + 1}.0" for n in range(arguments.builds)
        ]
        for spec in specs:
            index.add(tiny_sdist(folder / "sdists", *spec.split("==")), project=spec.split("==")[0])
        farm.run("add", *specs)
        reader = Reader(farm.serve())
        reader.start()
        started = time.monotonic()
        harm, workers = run_with_faults(farm, index, postgres, arguments.builds, arguments.seed)
        reader.done.set()
        reader.join()
        problems = judge(farm, reader, specs)
        logs, status = "".join(worker.output for worker in workers), farm.status()
    print(f"{status['files']} wheels in {time.monotonic() - started:.0f} s. Faults: {dict(harm)}")
    print(f"Jobs taken from dead workers: {len(re.findall('its worker is lost', logs))}")
    print(f"Attempts retried: {status['causes']}. Rebuilds: {status['verifications']}")
    print("\n".join(problems) or "No job was lost, none published twice, no listed file partial.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
