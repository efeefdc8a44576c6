import json
import re
import tarfile
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from builder.cache.store import Cache
from builder.errors import BuildFailure, UsageError
from builder.platforms import Platform
from builder.records.archive import open_location
from builder.records.digest import inputs_digest
from builder.records.storage import encode_record, parse_record, read_record
from builder.settings import Settings
from scripts.record_schema import schema_text
from tests.support.projects import extension_sdist

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "docs/record.schema.json"
# Written by released versions. They are never regenerated: every later version must open them.
RELEASED = sorted(ROOT.glob("tests/data/records/*.json"))


def validate(record):
    jsonschema.validate(record, json.loads(SCHEMA.read_text()))


def test_the_published_schema_is_current():
    assert SCHEMA.read_text() == schema_text()


def test_new_records_fit_the_schema_and_show_nothing_of_the_host(cli, publish, warm_cache):
    publish("base")
    publish("good", make=extension_sdist, build_requires=["base"])
    publish("bad", build="sys.exit(1)")
    ran = cli.run("good==1.0", "bad==1.0", "absent", env={"SOME_TOKEN": "s3cret"})
    assert len(ran.records) == 3
    for record in ran.records:
        validate(record)
    for private in ("s3cret", str(warm_cache), str(cli.folder), f"{Path.home()}/.cache"):
        assert private not in ran.stdout


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.name)
def test_released_records_open_whole(path):
    stored = json.loads(path.read_text())
    validate(stored)
    assert _holds(json.loads(encode_record(read_record(path))), stored)


def test_a_later_field_of_the_platform_counts_only_when_it_is_set():
    class Later(Platform, frozen=True, kw_only=True):
        free_threaded: bool = False

    record = read_record(RELEASED[0])
    unset, used = (
        replace(record, platform=Later(**asdict(record.platform), free_threaded=value))
        for value in (False, True)
    )
    assert inputs_digest(unset) == record.inputs_digest != inputs_digest(used)


def _holds(now, then):
    if isinstance(then, dict):
        return all(_holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(_holds, now, then))
    return now == then


def test_a_record_saved_by_another_editor_still_opens():
    text = RELEASED[0].read_text()
    resaved = json.dumps(json.loads(text), sort_keys=True, indent=4).replace("\n", "\r\n")
    assert parse_record(resaved.encode("utf-16"), "file") == read_record(RELEASED[0])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data())
def test_damage_gives_a_clear_error_or_leaves_the_inputs_alone(data):
    text = RELEASED[0].read_text()
    value = data.draw(st.sampled_from(list(re.finditer(r'(?<=: )("[^"]*"|\w+)', text))))
    new = data.draw(st.sampled_from(["null", "0", '""', "[]", '"../x"', "{", "1e999"]))
    try:
        record = parse_record((text[: value.start()] + new + text[value.end() :]).encode(), "file")
    except UsageError as error:
        assert error.hint
    else:
        assert record.inputs_digest == read_record(RELEASED[0]).inputs_digest


def test_an_archive_with_a_huge_header_is_refused(tmp_path):
    member = tarfile.TarInfo("record.json")
    member.pax_headers = {"comment": "x" * 2_000_000}
    (tmp_path / "a.tar").write_bytes(member.tobuf() + bytes(1024))
    with pytest.raises(UsageError, match="header is too large"):
        open_export(tmp_path)


@pytest.mark.parametrize("name", ["wheelhouse/../x", "wheelhouse/b/c/d/e", "/x", "wheelhouse/a/b"])
def test_an_archive_writes_only_to_the_names_of_its_format(tmp_path, name):
    members = (tarfile.TarInfo(each).tobuf() for each in ("wheelhouse/a", name))
    (tmp_path / "a.tar").write_bytes(b"".join(members) + bytes(1024))
    with pytest.raises(UsageError, match="damaged"):
        open_export(tmp_path)


def test_an_archive_past_the_disk_limit_is_refused_before_it_is_read(tmp_path):
    member = tarfile.TarInfo("record.json")
    member.size = 5 * 10**9
    (tmp_path / "a.tar").write_bytes(member.tobuf() + bytes(1024))
    with pytest.raises(BuildFailure, match="unpacks to over"):
        open_export(tmp_path, max_disk=10**9)


def open_export(folder, **limits):
    with Cache(folder / "c") as cache, open_location(folder / "a.tar", cache, Settings(**limits)):
        pass
