import pytest

from builder.recipes.declared import Declared

IN_PROJECT = "[project]\ndependencies = ['helper']\n"


def distribution(folder, files, module="helper"):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Declared.read(folder, {}).distribution_for(module)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("PKG-INFO", "Name: x\nRequires-Dist: Helper (>=1)\n"),
        ("x.egg-info/requires.txt", "[extra]\nhelper>=1\n"),
        ("pyproject.toml", IN_PROJECT),
        ("pyproject.toml", "[tool.poetry.dependencies]\nhelper = '^1'"),
        ("setup.cfg", "[options]\ninstall_requires =\n    other\n    helper\n"),
        ("setup.py", "setup(install_requires=['helper>=1'] + more)"),
        ("setup.py", "REQUIRED = ('helper',)"),
        ("setup.py", "options = {'extras_require': {'fast': ['helper']}}"),
        ("requirements-dev.txt", "\ufeffhelper==1 \\\r\n  --hash=sha256:0\r\n"),
    ],
)
def test_each_way_of_naming_a_project_counts(tmp_path, name, text):
    assert distribution(tmp_path, {name: text}) == "helper"


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "import helper\nsetup(py_modules=['helper'])"},
        {"setup.py": "print 'helper'"},
        {"setup.py": "setup(extras_require={'helper': []})"},
        {"PKG-INFO": "Name: x\n\nRequires-Dist: helper\n"},
        {"requirements.txt": "# helper"},
        {"tests/data/requirements.txt": "helper"},
        {"requirements.txt": "helper @ https://files.example/h.zip", "pyproject.toml": IN_PROJECT},
        {"pyproject.toml": IN_PROJECT + "[tool.uv.sources]\nhelper = {path = 'helper'}"},
        {"pyproject.toml": "project = 1"},
    ],
)
def test_a_mention_or_a_source_of_its_own_does_not(tmp_path, files):
    assert distribution(tmp_path, files) is None


@pytest.mark.parametrize(
    ("module", "expected"),
    [("Cython", "cython"), ("skbuild", "scikit-build"), ("yaml", "pyyaml"), ("cgi", None)],
)
def test_known_tools_and_other_spellings(tmp_path, module, expected):
    assert distribution(tmp_path, {"requirements.txt": "PyYAML"}, module) == expected


def test_an_external_entry_counts_if_its_marker_holds(tmp_path):
    (tmp_path / "pyproject.toml").write_text("""
        [external]
        host-requires = [
            "dep:generic/libyaml; platform_system == 'Linux'",
            "dep:generic/libiconv; platform_system == 'Darwin'",
        ]
    """)
    assert Declared.read(tmp_path, {"platform_system": "Linux"}).external == ("libyaml",)
