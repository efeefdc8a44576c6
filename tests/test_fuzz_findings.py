"""Inputs that once crashed a parser. scripts/fuzz.py found them."""

from pathlib import Path

import pytest

from builder.errors import BuilderError
from tests.support.parsers import PARSERS, feed

FINDINGS = sorted((Path(__file__).parent / "data/fuzz").glob("*/*"))


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: path.name)
def test_a_finding_gets_a_result_or_an_error_of_ours(path, tmp_path):
    feed(path.parent.name, path.read_bytes(), tmp_path)


@pytest.mark.parametrize("name", PARSERS)
def test_the_fuzzer_starts_from_an_input_that_parses(name, tmp_path):
    for number, seed in enumerate(PARSERS[name].seeds()):
        (folder := tmp_path / str(number)).mkdir()
        try:
            PARSERS[name].read(seed, folder)
        except BuilderError:
            continue
        return
    pytest.fail("Every seed is refused.")
