"""What the lock file format asks of whoever installs from one."""

import pytest

from builder.errors import UsageError
from builder.settings import Settings
from builder.tree.request import read_requests

ARM32, ARM64 = (f"marker = \"platform_machine == '{name}'\"" for name in ("armv7l", "aarch64"))
REPOSITORY = 'vcs = { type = "hg", url = "https://git.example/a", commit-id = "1" }'


def sdist(version="1", algorithm="sha256"):
    url = f"https://files.example/a-{version}.tar.gz"
    return f'sdist = {{ url = "{url}", hashes = {{ {algorithm} = "ab" }} }}'


@pytest.fixture
def read(tmp_path):
    def read(*packages, target=("bookworm-armv7l",)):
        tables = ('[[packages]]\nname = "a"\n' + "\n".join(lines) for lines in packages)
        path = tmp_path / "pylock.toml"
        path.write_text("\n".join(['lock-version = "1.0"', 'created-by = "tests"', *tables]))
        return read_requests([], [path], Settings(target=target))

    return read


@pytest.mark.parametrize(
    ("packages", "problem"),
    [
        ([[sdist(), 'requires-python = ">=3.12"']], r"packages\[0\] is for Python >=3\.12"),
        ([[sdist("1")], [sdist("2"), ARM32]], r"packages\[1\]: a is locked twice"),
        ([[sdist(algorithm="crc32")]], "no hash of a known algorithm"),
        ([[sdist(), f'requires-python = ">={"9" * 5000}"']], "requires-python"),
        ([[REPOSITORY, ARM32]], "comes from a repository"),
    ],
)
def test_refused(read, packages, problem):
    with pytest.raises(UsageError, match=problem):
        read(*packages)


@pytest.mark.parametrize(
    "other", [REPOSITORY, 'directory = { path = "gone" }', f'{sdist("2")}\nrequires-python = ">4"']
)
def test_nothing_counts_of_a_package_whose_marker_is_false(read, other):
    (request,) = read([sdist(algorithm="SHA3_256"), ARM32], [other, ARM64])
    assert (len(request.entries), request.hashes) == (1, {"a": ("sha3_256:ab",)})


def test_each_target_gets_the_index_that_was_locked_for_it(read):
    requests = read(
        [sdist("1"), ARM32, 'index = "https://32.example"'],
        [sdist("2"), ARM64, 'index = "https://64.example"'],
        target=("bookworm-armv7l", "bookworm-aarch64"),
    )
    ties = [request.settings.package_index for request in requests]
    assert ties == [("a=https://32.example",), ("a=https://64.example",)]


def test_a_project_in_a_subdirectory(read, tmp_path):
    (tmp_path / "repo/a").mkdir(parents=True)
    (tmp_path / "repo/a/setup.py").touch()
    (request,) = read(['directory = { path = "repo", subdirectory = "a" }'])
    assert request.entries[0].spec == tmp_path / "repo/a"
