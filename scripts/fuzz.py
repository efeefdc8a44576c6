#!/usr/bin/env python3
"""Fuzzes one of builder's parsers with atheris, which is installed by hand.

    .venv/bin/pip install atheris
    .venv/bin/python scripts/fuzz.py uv-lock /tmp/fuzz --seconds 600

A parser must give a result or one of builder's own errors. Any other exception is a finding: its
input and traceback go to FOLDER/PARSER/findings, once for each place, and the run goes on.
tests/test_fuzz_findings.py replays those that are copied to tests/data/fuzz/PARSER.
"""

import argparse
import json
import os
import random
import resource
import sys
import tempfile
import time
import tomllib
import traceback
from contextlib import suppress
from pathlib import Path

import atheris
import tomli_w

sys.path.insert(0, str(Path(__file__).parent.parent))
with atheris.instrument_imports(include=["builder"]):
    from tests.support.parsers import PARSERS, feed

ODD_VALUES = ("", "*", "..", "\0", 0, -1, 2**63, 1.5, True, [], [""], [[]], [{}], {}, {"": ""})
DOCUMENTS = ((json.loads, json.dumps), (tomllib.loads, tomli_w.dumps))


def mutate(data, most, seed):
    """Change one value of a JSON or TOML document. Changed bytes seldom get past the syntax."""
    dice = random.Random(seed)
    for load, dump in DOCUMENTS if dice.random() < 0.9 else ():
        with suppress(ValueError, TypeError, IndexError, RecursionError):
            change(document := load(data.decode()), dice)
            return dump(document).encode()[:most]
    return atheris.Mutate(data, most)


def change(document, dice):
    places = list(places_in(document))
    (holder, key), (other, other_key) = dice.choice(places), dice.choice(places)
    value, borrowed = holder[key], json.loads(json.dumps(other[other_key]))
    match dice.randrange(8):
        case 0:
            del holder[key]
        case 1:
            holder[key] = dice.choice(ODD_VALUES)
        case 2 if isinstance(holder, list):
            holder.append(borrowed)
        case 2:
            holder[str(other_key)] = borrowed
        case 3 if isinstance(key, str):
            holder[changed_text(key)] = holder.pop(key)
        case 4 | 5 | 6 if isinstance(value, str):
            holder[key] = changed_text(value)
        case _:
            holder[key] = borrowed


def changed_text(text):
    return atheris.Mutate(text.encode() or b" ", len(text.encode()) + 32).decode(errors="ignore")


def places_in(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parser", choices=PARSERS)
    arguments.add_argument("folder", type=Path, help="keeps the corpus and the findings")
    arguments.add_argument("--seconds", type=int, default=600)
    options = arguments.parse_args()
    corpus, findings = (options.folder / options.parser / name for name in ("corpus", "findings"))
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(PARSERS[options.parser].seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    runs, end = 0, time.monotonic() + options.seconds

    def run(data):
        nonlocal runs
        runs += 1
        try:
            with tempfile.TemporaryDirectory() as folder:
                feed(options.parser, data, Path(folder))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "/builder/" in frame.filename] or frames
            name = f"{Path(ours[-1].filename).stem}-{ours[-1].lineno}-{type(error).__name__}"
            if not (findings / name).exists() or len(data) < (findings / name).stat().st_size:
                (findings / name).write_bytes(data)
                (findings / f"{name}.traceback").write_text(
                    traceback.format_exc(), errors="replace"
                )
        if time.monotonic() > end:  # libFuzzer would exit without coming back to Python.
            cpu = sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
            found = len(list(findings.glob("*.traceback")))
            print(f"{options.parser}: {runs} inputs, {cpu:.0f} s of CPU, {found} found", flush=True)
            os._exit(bool(found))

    flags = ["-max_len=65536", "-timeout=120", f"-artifact_prefix={findings}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
