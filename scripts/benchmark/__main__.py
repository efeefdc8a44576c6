"""Times builder beside pip and uv under QEMU, and uv natively, and prints the tables.

    .venv/bin/python -m scripts.benchmark [--only PART,...] [--chart FILE] [SPEC...]

Each figure is saved in --results as it comes, and a second run adds only what is missing.
The part `dpkg` needs root and mmdebstrap.
"""

import argparse
import compileall
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import builder
from builder.cache.store import Cache
from builder.pipeline.context import open_context
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target
from scripts.benchmark import application, first_wheel, memory, report
from scripts.benchmark.ours import Ours
from scripts.benchmark.peers import Peer, host_target
from scripts.benchmark.results import Results

WORK = [
    *("turboquant-plus-vllm==0.5.1", "fastapi==0.115.6", "MarkupSafe==3.0.2", "xinference==0.1.0"),
    *("psutil==6.1.1", "cffi==1.17.1", "msgpack==1.1.0", "pynvtx==0.3.2", "frozenlist==1.5.0"),
    *("llama-cpp-python==0.1.57", "pillow==11.0.0"),
]
RUST = {"bcrypt==5.1.0": ("uv",), "rpds-py==2026.9.1": ("pip", "uv")}
"""Each with the contenders that are spared it, since rustc is so slow under QEMU."""
PARTS = (
    *("small", "builder", "pip", "uv", "native", "empty", *application.PARTS),
    *("first", "dpkg", "memory", "emulated"),
)
SMALLEST = "MarkupSafe==3.0.2"


def race(spec, ours, peers, results, parts, rounds, once_over):
    """Runs, one after the other, each contender that has had fewer than `rounds` runs."""

    def is_due(name):
        runs = results.runs(spec, name)
        is_wanted = name in parts and name not in RUST.get(spec, ())
        return is_wanted and len(runs) < rounds and not (runs and runs[0] > once_over)

    if not any(map(is_due, ("builder", "empty", *peers))):
        return
    record = ours.build(spec)  # So that its cache is warm.
    if is_due("builder"):
        with results.timing(spec, "builder"):
            record = ours.build(spec, "--rebuild")
        results.add(spec, "phases", record["timings"])
    for name in filter(is_due, peers):
        build = peers[name].prepare(record)
        with results.timing(spec, name):
            build()
    if is_due("empty"):
        with ours.without_downloads() as forgetful, results.timing(spec, "empty"):
            forgetful.build(spec)


def small_things(ours, results):
    ours.build(SMALLEST)
    while len(results.runs("small", "help")) < 9:
        with results.timing("small", "repeat"):
            ours.build(SMALLEST)
        with results.timing("small", "help"):
            ours.command("--help")


def measure(arguments, results):
    parts = arguments.only.split(",")
    settings, target = Settings.load(), load_target(DEFAULT_TARGET)
    compileall.compile_dir(os.path.dirname(builder.__file__), quiet=1)  # as pip does on install
    with ExitStack() as stack:
        cache = stack.enter_context(Cache(settings.cache_dir))
        # Beside the cache, so that all contenders use one file system.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=cache.folder.parent)))
        ours, peers = Ours(cache.folder, folder), {}
        ctx = stack.enter_context(open_context(settings, target))
        for name in ("pip", "uv", "native"):
            if name == "native" and name in parts:
                native = stack.enter_context(open_context(settings, host_target(target)))
                peers[name] = Peer(native, "uv", folder / name)
            elif name in parts:
                peers[name] = Peer(ctx, name, folder / name)
        if "small" in parts:
            small_things(ours, results)
        for rounds in range(1, arguments.repeat + 1):
            for spec in arguments.specs:
                race(spec, ours, peers, results, parts, rounds, arguments.once_over)
            for name in (name for name in application.PARTS if name in parts):
                if len(results.runs("rounds", name)) < rounds:
                    application.PARTS[name](ours, results)
                    results.add("rounds", name, rounds)
        if "first" in parts and not results.runs("first", "builder"):
            first_wheel.measure(SMALLEST, ours, results)
        if "dpkg" in parts and not results.runs("first", "pip"):
            first_wheel.measure_with_dpkg(SMALLEST, ours, ctx, results)
        if "memory" in parts and not results.runs("memory", "sdist"):
            memory.measure(SMALLEST, ours, results)
        for spec in arguments.specs if "emulated" in parts else ():
            if spec not in RUST and not results.runs(spec, "same"):
                wheels = [
                    ours.build(spec, flag)["wheel"] for flag in ("--rebuild", "--emulate-all")
                ]
                results.add(spec, "same", wheels[0]["sha256"] == wheels[1]["sha256"])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("specs", nargs="*", default=[*WORK, *RUST])
    parser.add_argument("--only", default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument(
        "--once-over",
        type=float,
        default=float("inf"),
        metavar="SECONDS",
        help="do not repeat a run that took longer",
    )
    parser.add_argument("--results", type=Path, default=Path("benchmark.json"))
    parser.add_argument("--chart", type=Path, help="write an SVG chart")
    arguments = parser.parse_args()
    results = Results(arguments.results)
    if arguments.only:
        measure(arguments, results)
    usual = [spec for spec in arguments.specs if spec not in RUST]
    print(report.tables(results, usual, [spec for spec in arguments.specs if spec in RUST]))
    if arguments.chart:
        arguments.chart.write_text(report.chart(results, usual))


main()
