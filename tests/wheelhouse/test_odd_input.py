"""Input that fuzzing found to end in a traceback."""

import pytest

from builder.errors import UsageError
from builder.settings import Settings
from builder.sources.folder import guess_identity
from builder.tree.request import label_of, read_requests

LONG_NUMBER = "9" * 5000


def test_a_url_and_a_specifier_for_one_project_are_joined():
    specs = ["a @ https://files.example/a-1.zip", "a>=1", "a<2"]
    (entry,) = read_requests(specs, [], Settings())[0].distinct_entries()
    assert label_of(entry) == "a<2,>=1 @ https://files.example/a-1.zip"


def test_a_version_too_long_for_python_is_not_a_requirement():
    with pytest.raises(UsageError, match="not a valid requirement"):
        read_requests([f"a>={LONG_NUMBER}"], [], Settings())


@pytest.mark.parametrize("value", [f'"{LONG_NUMBER}"', LONG_NUMBER, "[" * 3000], ids=len)
def test_a_folder_whose_version_cannot_be_read_goes_by_its_name(tmp_path, value):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/pyproject.toml").write_text(f"[project]\nversion = {value}")
    assert guess_identity(tmp_path / "a") == ("a", None)
