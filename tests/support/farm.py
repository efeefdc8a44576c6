"""A farm in a folder, driven as its operator would drive it."""

import contextlib
import http.client
import http.server
import io
import json
import os
import re
import subprocess
import sys
import threading
from functools import cached_property
from pathlib import Path
from unittest import mock

import httpx
import sqlalchemy as sa
from packaging.version import Version
from prometheus_client.parser import text_string_to_metric_families

from builder.cli import main
from builder.farm.config import FarmConfig
from builder.farm.db.releases import Release
from builder.farm.db.schema import State, jobs, releases
from builder.farm.intake.submit import JobRequest, submit
from builder.farm.jobstore import JobStore
from builder.farm.queue import QueueEntry
from builder.farm.store.files import open_store
from builder.farm.web import simple
from builder.farm.worker.attempt import Pipeline, Runner
from builder.farm.worker.processor import JobProcessor
from builder.settings import DEFAULT_TARGET, Settings
from tests.support import standin
from tests.support.servers import wait_for

ROOT = Path(__file__).parents[2]
TARGET = DEFAULT_TARGET


class Process:
    def __init__(self, command, environment, log):
        self._log = log
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                command, env=environment, cwd=ROOT, stdout=file, stderr=file
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_to_say(self, pattern):
        def said():
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return wait_for(said, f"{pattern!r} in {self._log}")

    @property
    def url(self):
        return self.wait_to_say(r"Serving on (\S+)/")[1]

    def finish(self, status=0):
        assert self.popen.wait(300) == status, self.output
        assert "Traceback" not in self.output, self.output

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Farm:
    """`settings` are the farm's own. `environment` holds those, and builder's."""

    def __init__(self, folder, index_url=None, **settings):
        self.folder = folder
        self.plans = folder / "plans"
        self.plans.mkdir(parents=True)
        settings = {"dir": folder / "farm", "min_free_disk": 0} | settings
        self.environment = {
            **{name: value for name, value in os.environ.items() if "BUILDER_" not in name},
            **{f"BUILDER_FARM_{name.upper()}": str(value) for name, value in settings.items()},
            "BUILDER_CONFIG_DIR": str(folder / "config"),
            "BUILDER_CACHE_DIR": str(folder / "cache"),
            "STANDIN_PLAN": str(self.plans),
            **({"BUILDER_INDEX_URL": index_url} if index_url else {"BUILDER_NO_INDEX": "1"}),
        }
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            process.kill()
        if "jobstore" in vars(self):
            self.jobstore.database.close()

    @property
    def config(self):
        with mock.patch.dict(os.environ, self.environment, clear=True):
            return FarmConfig.load()

    @cached_property
    def jobstore(self):
        return JobStore.open(self.config)

    @property
    def store(self):
        return open_store(self.config, self.jobstore.database)

    def run(self, *arguments, status=0, **variables):
        """A short command, in this process. Returns all that it printed."""
        output = io.StringIO()
        with (
            mock.patch.dict(os.environ, self.environment | variables, clear=True),
            mock.patch.object(sys, "argv", ["builder", "farm", *map(str, arguments)]),
            mock.patch("signal.signal"),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            try:
                main()
            except SystemExit as exit:
                assert (exit.code or 0) == status, output.getvalue()
        return output.getvalue()

    def start(self, *arguments, real=False, **variables):
        """A long command. Unless it is `real`, its build step is the stand-in."""
        module = "builder" if real else "tests.support.standin"
        command = [sys.executable, "-m", module, "farm", *map(str, arguments)]
        log = self.folder / f"{len(self._processes)}-{arguments[0]}.log"
        self._processes.append(Process(command, self.environment | variables, log))
        return self._processes[-1]

    def worker(self, *arguments, **options):
        return self.start("worker", "--target", TARGET, "--slots", 1, *arguments, **options)

    def serve(self, **variables):
        return self.start("serve", "--port", 0, real=True, **variables).url

    def plan(self, name, text):
        """Tell the stand-in what to do."""
        (self.plans / ".new").write_text(text)
        (self.plans / ".new").replace(self.plans / name)

    @property
    def calls(self):
        path = self.plans / "calls"
        return path.read_text().split() if path.exists() else []

    def status(self):
        return json.loads(self.run("status", "--json"))

    def states(self):
        """The state of each job, by `NAME==VERSION`."""
        listed = map(json.loads, self.run("jobs", "--json").splitlines())
        return {f"{job['project']}=={job['version']}": job["state"] for job in listed}

    def rows(self, query):
        with self.jobstore.database.read() as connection:
            return connection.execute(query).all()

    def submit(self, project, *versions, target=TARGET, priority=0, **release):
        """Queue releases without asking an index."""
        requests = [JobRequest(Release(Version(v), **release), target, priority) for v in versions]
        with self.jobstore.transaction() as transaction:
            submit(transaction, project, requests, by_operator=True)

    def processor(self, worker="here", timeout=None, **outcome):
        """A slot in this process, whose builds have this outcome (see `standin.result`)."""

        def build(spec, settings, **_):
            return standin.result(
                settings.wheel_dir, *spec.split("=="), *settings.target, **outcome
            )

        pipeline = Pipeline(build, standin.verify, standin.inputs_key)
        settings = Settings(cache_dir=self.folder / "cache", timeout=timeout)
        runner = Runner(settings, self.store, None, pipeline)
        return JobProcessor(
            self.jobstore, runner, self.config, worker, f"{worker}/0", lambda: False
        )

    def queue_entries(self, project):
        query = sa.select(jobs.c.id, jobs.c.turn).join(releases).order_by(jobs.c.id)
        query = query.where(releases.c.project == project, jobs.c.state == State.QUEUED)
        return [QueueEntry(*row) for row in self.rows(query)]

    def finish(self, project, **outcome):
        """Do a project's queued jobs here and now."""
        processor = self.processor(**outcome)
        with mock.patch.dict(os.environ, STANDIN_PLAN=str(self.plans)):
            for entry in self.queue_entries(project):
                processor.take(entry, threading.Event(), threading.Event())

    def publish(self, project, *versions, target=TARGET, **outcome):
        self.submit(project, *versions, target=target)
        self.finish(project, **outcome)

    def rebuild(self, project, **outcome):
        self.run("retry", project, "--built")
        self.finish(project, **outcome)


class Proxy(http.server.ThreadingHTTPServer):
    """A reverse proxy on loopback. It serves `upstream` below `prefix`."""

    def __init__(self, prefix="", methods=("GET", "HEAD")):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.prefix, self.methods, self.upstream = prefix, methods, None
        self.url = f"http://127.0.0.1:{self.server_port}{prefix}"
        self.refused, self.headers = [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        proxy.headers.append(self.headers)
        if self.command not in proxy.methods or not self.path.startswith(f"{proxy.prefix}/"):
            proxy.refused.append(f"{self.command} {self.path}")
            self.send_error(400)
            return
        address = proxy.upstream.removeprefix("http://")
        with contextlib.closing(http.client.HTTPConnection(address)) as upstream:
            path = self.path.removeprefix(proxy.prefix)
            upstream.request(self.command, path, body, dict(self.headers))
            reply = upstream.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(reply.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *arguments):
        pass


def listed(url, project, target=TARGET):
    """The files on a project's page, as the JSON has them."""
    reply = httpx.get(f"{url}/{target}/simple/{project}/", headers={"Accept": simple.JSON})
    return [] if reply.status_code == 404 else reply.raise_for_status().json()["files"]


def gauges(url):
    """The values of `/metrics`, by name and labels."""
    return {
        (sample.name.removeprefix("builder_farm_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
        for sample in family.samples
    }


def install(tool, index_url, folder, *specs):
    """Install with real pip or uv, which know of no other index."""
    command = {
        "pip": ["pip", "--isolated", "--disable-pip-version-check", "install", "--no-cache-dir"],
        "uv": ["uv", "--no-config", "--no-cache", "pip", "install", "--python", sys.executable],
    }[tool]
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_"))}
    return subprocess.run(
        [sys.executable, "-m", *command, "--index-url", index_url, "--target", folder, *specs],
        env=clean | {"PIP_CONFIG_FILE": os.devnull},
        capture_output=True,
        text=True,
    )
