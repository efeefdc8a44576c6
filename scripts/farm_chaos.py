"""Make real builds on the farm of `configs/farm/compose.yaml`, while its parts fail.

    .venv/bin/python -m scripts.farm_chaos [--builds 200] [--seed 1] [--native] [FAULT...]

It passes if no job is lost or published twice, no client gets a partial or changed file, and the
farm recovers from each fault with no command. It needs Docker and `scripts/setup --dev`.

For each fault it prints how long these took, in seconds:

    moved       from the fault, until another worker has the job that the harmed one had
    building    from the fault's end, until every worker has begun and published a new build
    serving     from the fault's end, until a client has installed or downloaded a wheel

A crash ends at once, since Docker starts the container again by itself.
"""

import argparse
import json
import platform
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from packaging.version import Version

from builder.farm.config import FarmConfig
from builder.farm.db import heartbeats
from builder.farm.db.database import Database, DatabaseUnavailable
from builder.farm.db.releases import Release
from builder.farm.db.schema import ACTIVE, Kind, Outcome, State, builds, files, jobs
from builder.farm.intake.submit import JobRequest, submit
from builder.farm.jobstore import JobStore
from builder.farm.queue import Queue
from builder.settings import DEFAULT_TARGET, Settings
from tests.support.compose import ComposeFarm, docker, inspect
from tests.support.farm_clients import VERSIONS, Downloader, payload_step
from tests.support.sandboxes import HOST_TARGET
from tests.support.servers import wait_for

CLIENTS = {"pip", "uv", "download"}
PATIENCE = 600
"""Seconds after which the farm has not recovered."""

_PUBLICATIONS = (
    sa.select(builds).join(jobs).where(jobs.c.kind == Kind.BUILD, builds.c.outcome == Outcome.BUILT)
)


class Trial:
    """Keep a farm busy, harm it, and note what follows."""

    def __init__(self, farm, seed, outage):
        self.farm, self.outage = farm, outage
        self.released = 0
        self.due = 0
        """How many releases the farm is to have been given by now."""
        self.times = {}
        self._chance = random.Random(seed)
        self._harmed = 0
        self._may_refuse = []
        self._connect()

    def run(self, faults, count):
        self.farm.start("clients")
        self._recover(0)
        self._first_successes(0)
        for number, name in enumerate(self._chance.sample(faults, len(faults)), 1):
            self._wait(lambda: self.released >= self.due, "the builds before a fault")
            self.due = count * number // len(faults)
            self.times[name] = FAULTS[name](self)
            times = ", ".join(f"{what} {seconds:.0f}" for what, seconds in self.times[name].items())
            print(f"{self.released:4} releases, {name}: {times}", flush=True)
        left = sa.select(jobs.c.id).where(jobs.c.state.in_(ACTIVE))
        self._wait(lambda: self.released >= count and not self._rows(left), "the last jobs")
        return self._problems()

    def cut(self, *services):
        with self._frozen_in_a_job() as (worker, job):
            join = self.farm.cut(worker, services)
        moved = self._until_moved(worker, job)
        join()
        return moved | self._recover(time.time())

    def pause(self):
        with self._frozen_in_a_job() as (worker, job):
            moved = self._until_moved(worker, job)
        return moved | self._recover(time.time())

    def crash_worker(self):
        with self._frozen_in_a_job() as (worker, job):
            pass
        ended = _crash(worker)
        return self._until_moved(worker, job) | self._recover(ended)

    def replace_worker(self, *, gently):
        with self._frozen_in_a_job() as (worker, job):
            self.farm.keep_logs()  # which would go with the container
        docker("stop" if gently else "kill", worker)
        docker("rm", worker)
        self.farm.up("--no-deps", "worker")
        ended = time.time()
        # One that is asked to stop finishes its job.
        return ({} if gently else self._until_moved(worker, job)) | self._recover(ended)

    def restart(self, service, *, crash):
        (container,) = self.farm.containers(service)
        with self._frozen_in_a_job():
            started = time.time()
        if crash:
            ended = _crash(container)
        else:
            docker("stop", container)
            until = time.time() + self.outage
            self._wait(lambda: time.time() > until, "the end of the outage")
            ended = time.time()
            docker("start", container)
        times = self._recover(ended)
        if service != "index":
            served = min(self._first_successes(ended))
            self._may_refuse.append((started, served))
            times["serving"] = served - ended
        return times

    @contextmanager
    def _frozen_in_a_job(self):
        """Pause a worker at some point of a build, so that a fault is sure to meet one."""
        while True:
            worker = self._chance.choice(self.farm.containers("worker"))
            self._wait(partial(self._job_of, worker), "a build to begin", busy=True)
            time.sleep(self._chance.uniform(0, 2))
            self._harmed = time.time()
            docker("pause", worker)
            try:
                if job := self._job_of(worker):
                    yield worker, job
                    return
            finally:
                docker("unpause", worker)

    def _job_of(self, worker):
        held = jobs.select().where(jobs.c.kind == Kind.BUILD, jobs.c.slot.startswith(worker))
        return next(iter(self._rows(held)), None)

    def _until_moved(self, worker, job):
        while True:
            self._wait(partial(self._has_left, job), "a job to be given away")
            kept = _PUBLICATIONS.where(jobs.c.id == job.id, builds.c.worker.startswith(worker))
            # It may have needed nothing more from the store. Its next job will.
            if not (self._rows(kept) and self._holds_slot(job.slot)):
                return {"moved": time.time() - self._harmed}
            job = self._wait(partial(self._job_of, worker), "a build to begin", busy=True)

    def _holds_slot(self, slot):
        return any(slot == each.id for each in self._read(heartbeats.alive))

    def _has_left(self, job):
        (now,) = self._rows(jobs.select().where(jobs.c.id == job.id))
        return now.state == State.BUILT or now.slot not in (job.slot, None)

    def _recover(self, since):
        workers = set(self.farm.containers("worker"))

        def building():
            rows = self._rows(_PUBLICATIONS)
            ends = [(row.worker[:12], row.finished.timestamp(), row.seconds) for row in rows]
            return _firsts(workers, [(who, end) for who, end, took in ends if end - took > since])

        return {"building": max(self._wait(building, "every worker to build", busy=True)) - since}

    def _first_successes(self, since):
        def serving():
            time.sleep(1)
            good = [it for it in self._tries() if it["result"] == "ok" and it["started"] > since]
            return _firsts(CLIENTS, [(each["client"], each["ended"]) for each in good])

        return self._wait(serving, "every client to succeed")

    def _wait(self, condition, what, *, busy=False):
        """Return the first true value of `condition`. Meanwhile, give the farm its releases."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                if value := condition():
                    return value
                if busy or self.released < self.due:
                    self._feed()
            except DatabaseUnavailable:
                with suppress(KeyError):
                    self._connect()
            time.sleep(0.5)
        raise TimeoutError(f"Gave up waiting for {what}. See {self.farm.folder}/log.")

    def _feed(self):
        """Keep one job waiting, so that the builds last as long as the faults."""
        is_ready = (jobs.c.state == State.QUEUED) & (jobs.c.since < sa.func.now())
        if self._rows(sa.select(jobs.c.id).where(is_ready, jobs.c.kind == Kind.BUILD)):
            return
        name, version = f"chaos{self.released // VERSIONS}", str(self.released % VERSIONS + 1)
        self.farm.release(name, version, build=payload_step(name, version))
        with self._jobstore.transaction() as transaction:
            request = JobRequest(Release(Version(version)), self.farm.target, 0)
            submit(transaction, name, [request], by_operator=True)
        self.released += 1

    def _connect(self):
        """Find the database, whose address may change when it starts again."""
        if address := self.farm.address("database"):
            url = f"postgresql://farm:{self.farm.passwords['DATABASE']}@{address}/farm"
            database = Database(FarmConfig(database=url))
            self._jobstore = JobStore(database, Queue(database))

    def _read(self, function):
        with self._jobstore.database.read() as connection:
            return function(connection)

    def _rows(self, query):
        return self._read(lambda connection: connection.execute(query).all())

    def _tries(self):
        return list(map(json.loads, docker("logs", f"{self.farm.name}-clients-1").splitlines()))

    def _problems(self):
        problems = [
            f"Job {job.id} is {job.state}: {job.reason}"
            for job in self._rows(jobs.select().where(jobs.c.state != State.BUILT))
        ]
        for each in self._tries():
            is_excused = each["result"] == "refused" and any(
                each["ended"] > start and each["started"] < end for start, end in self._may_refuse
            )
            if each["result"] != "ok" and not is_excused:
                problems.append(f"{each['client']} failed: {each['detail']}")
        download = Downloader(
            f"http://{self.farm.address('server', 'default')}:8080/{self.farm.target}/simple/"
        )
        if (last := download(everything=True)) != ("ok", self.released):
            problems.append(f"The last download of all {self.released} wheels gave {last}.")
        for what, query in (("publications", _PUBLICATIONS), ("files", files.select())):
            if (count := len(self._rows(query))) != self.released:
                problems.append(f"There are {count} {what} for {self.released} releases.")
        if self._rows(builds.select().where(builds.c.outcome == Outcome.DIFFERS)):
            problems.append("A wheel did not reproduce.")
        self.farm.run("check", "--thorough")
        wait_for(self.farm.is_healthy, "every health check to pass")
        self.farm.keep_logs()
        if "in builder itself" in (self.farm.folder / "log").read_text():
            problems.append("builder met a fault in itself.")
        return problems

    def summary(self):
        attempts = Counter(row.cause or row.outcome for row in self._rows(builds.select()))
        tries = Counter(f"{each['client']} {each['result']}" for each in self._tries())
        return f"Attempts: {dict(attempts)}\nClients: {dict(sorted(tries.items()))}"


FAULTS = {
    "cut-from-database": lambda trial: trial.cut("database"),
    "cut-from-store": lambda trial: trial.cut("store"),
    "cut-from-both": lambda trial: trial.cut("database", "store"),
    "pause-worker": Trial.pause,
    "crash-worker": Trial.crash_worker,
    "kill-and-replace-worker": partial(Trial.replace_worker, gently=False),
    "stop-and-replace-worker": partial(Trial.replace_worker, gently=True),
    **{
        f"crash-{service}": partial(Trial.restart, service=service, crash=True)
        for service in ("database", "store", "server")
    },
    **{
        f"stop-{service}": partial(Trial.restart, service=service, crash=False)
        for service in ("database", "store", "index")
    },
}


def _crash(container):
    """Kill a container's program, and return when. After `docker kill`, it would stay down."""
    restarts, moment = inspect(container)["RestartCount"], time.time()
    with suppress(RuntimeError):  # The shell may end with the container.
        docker(
            "exec", container, "sh", "-c", 'read -r id _ </proc/1/task/1/children; kill -9 "$id"'
        )
    wait_for(lambda: inspect(container)["RestartCount"] > restarts, "Docker to restart it")
    return moment


def _firsts(wanted, events):
    """List the time of the first event of each of `wanted`, once each has had one."""
    first = dict(sorted(events, key=lambda event: -event[1]))
    return wanted <= first.keys() and [first[each] for each in wanted]


def _native_target(folder):
    """Write a target that is this machine's Debian with Python, and needs no emulation."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    text = HOST_TARGET.replace("stable", suite).replace("[]", '["python3"]')
    (path := folder / "native.toml").write_text(text)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"of: {' '.join(FAULTS)}")
    parser.add_argument("--builds", type=int, default=200, help="at least so many")
    parser.add_argument("--seed", type=int, default=1, help="for the order and moments of faults")
    parser.add_argument(
        "--native", action="store_true", help="build for this machine, at half the CPU time"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.faults) - FAULTS.keys():
        parser.error(f"no such fault: {' '.join(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to remove the containers
    folder = Path(tempfile.mkdtemp(prefix="farm-chaos-"))
    print(f"The containers' output will be in {folder}/log.", flush=True)
    target = _native_target(folder) if arguments.native else DEFAULT_TARGET
    with ComposeFarm(folder, Settings.load().cache_dir, workers=3, target=target) as farm:
        # Longer than `worker-timeout`, so that every worker looks dead afterwards.
        trial = Trial(farm, arguments.seed, outage=40)
        problems = trial.run(arguments.faults or list(FAULTS), arguments.builds)
        print(trial.summary())
    print("\n".join(problems) or f"Passed: {trial.released} wheels, each published once and whole.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
