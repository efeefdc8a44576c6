import json
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from msgspec.structs import replace

from builder.records.model import Crate
from builder.records.storage import read_record
from builder.sbom.gather import bill_of_wheel
from builder.sbom.licences import licences_of
from builder.settings import Settings
from builder.util.metadata import parse_headers
from tests.support.dists import make_wheel

RUST = Path(__file__).parents[1] / "data/records/schema-1-rust.json"


def test_a_released_record_gives_a_valid_bill_with_its_crates(tmp_path):
    wheel, record = make_wheel(tmp_path, "a", "1+local"), read_record(RUST)
    crate = Crate(name="itoa", version="1.0.0", sha256="0" * 64, url="https://crates.example/a b")
    record = replace(record, crates=(crate,), wheel=replace(record.wheel, filename=wheel.name))
    text = bill_of_wheel(record, wheel, Settings())
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    shipped = {each.get("purl", each["name"]) for each in json.loads(text)["components"]}
    assert shipped == {"debian", "pkg:pypi/a@1%2Blocal", "pkg:cargo/itoa@1.0.0"}


def test_a_git_source_is_named(tmp_path):
    wheel, record = make_wheel(tmp_path, "a", "1"), read_record(RUST)
    source = replace(record.source, url=f"git+https://git.example/a@{'0' * 40}")
    record = replace(record, source=source, wheel=replace(record.wheel, filename=wheel.name))
    parts = {
        e["name"]: e for e in json.loads(bill_of_wheel(record, wheel, Settings()))["components"]
    }
    assert parts["a"]["externalReferences"] == [{"type": "vcs", "url": source.url}]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ("License-Expression: MIT\nLicense: Apache-2.0", [("id", "MIT")]),
        ("License: apache-2.0", [("id", "Apache-2.0")]),
        ("License-Expression: MIT AND LicenseRef-Own", [("value", "MIT AND LicenseRef-Own")]),
        (
            "License: BSD\nClassifier: License :: OSI Approved :: BSD License",
            [("name", "BSD License")],
        ),
        ("Classifier: License :: OSI Approved :: MIT License", [("id", "MIT")]),
        ("License: Copyright (c) A\n        Permission is granted", [("name", "Copyright (c) A")]),
        ("License: UNKNOWN", []),
        ("Name: a", []),
    ],
)
def test_a_licence_gets_an_spdx_id_only_where_the_metadata_names_one(headers, expected):
    found = [
        (key, value)
        for licence in licences_of(parse_headers(headers.encode()))
        for key in ("id", "name", "value")
        if (value := getattr(licence, key, None))
    ]
    assert found == expected
