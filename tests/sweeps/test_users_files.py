"""No command deletes or replaces a file of the user's, in any folder that builder writes to."""

import shutil

import pytest

from builder.cache.store import Cache
from builder.settings import DEFAULT_TARGET as TARGET
from tests.support.dists import make_wheel
from tests.support.farm import Farm
from tests.support.tour import Tour

ANYWHERE = ("notes.txt", ".htaccess", ".hidden/file", ".0123.partial", "old/index.html")
IN_A_WHEEL_FOLDER = (
    *("pylock.toml.old", "pins.txt.old", "requirements.txt"),
    *("debs/mine_1.0_all.deb", "debs/Packages", "debs/README"),
    *("mine.log", "mine.record.json.bak", f"app-1.0-{TARGET}.failed.log"),
)
IN_A_CACHE = (
    *("runs/monday/results.csv", "runs/baseline/leases.txt", "files/ab/report.pdf"),
    *("notes/2026/monday.md", "trees/oak/photos/leaf.jpg", "locks/front-door"),
)
IN_AN_EXPORT = (".htaccess", "app/notes.txt", "mine/index.html", "mine/mine-1-py3-none-any.whl")
FOLDERS = {
    "wheelhouse": IN_A_WHEEL_FOLDER,
    "failed": IN_A_WHEEL_FOLDER,
    "replayed": IN_A_WHEEL_FOLDER,
    "packed": ("app_0.9-1_armhf.deb", "app.tar.gz"),
    "config": ("targets/README", "recipes/README"),
    "own cache": IN_A_CACHE,
    "site": ("robots.txt",),
    "farm/copy": (),
    "farm/farm": ("farm.sqlite.bak", "store/README", "store/wheels/README", "store/logs/my.log"),
}


class UsersFiles:
    def __init__(self):
        self._texts = {}

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self._texts[path] = f"# The user's own {path.name}.\n"
        path.write_text(self._texts[path])

    @property
    def lost(self):
        """Those that are gone or changed. Lines may be added to one, as to a --log."""
        return [
            str(path)
            for path, text in self._texts.items()
            if not (path.is_file() and path.read_bytes().startswith(text.encode()))
        ]


@pytest.fixture
def tour(tmp_path, warm_cache, index, publish):
    publish("app", requires=["lib"])
    publish("broken", build="sys.exit(1)")
    for version in ("0.9", "1.0"):
        index.add(make_wheel(tmp_path / "published", "lib", version, {"lib.py": ""}))
    return Tour(tmp_path, warm_cache, index)


def test_files_beside_ours_stay(tour, tmp_path):
    files = UsersFiles()
    with Cache(tmp_path / "own cache") as cache:
        cache.save("pages", "key", "ours")
    files.write(tmp_path / "all.log")
    for folder, names in FOLDERS.items():
        for name in (*ANYWHERE, *names):
            files.write(tmp_path / folder / name)

    tour.wheelhouse("app", "--with-debs")
    # Each of these retires something that the run before it wrote.
    tour("run", "app", "lib==0.9", "--deps", "--with-debs")
    files.write(tmp_path / "wheelhouse/pylock.intoto.jsonl")  # A run that signs would refuse it.
    tour("run", "app", "broken", "--deps", "--no-repair", status=1)
    tour("run", "app", "--deps")
    tour.upkeep(tmp_path / "own cache")
    export = tmp_path / "site" / TARGET / "simple"
    tour.farm(once_exported=lambda: [files.write(export / name) for name in IN_AN_EXPORT])

    assert not files.lost, "\n".join(files.lost)
    assert not tour.commands_left_out


def test_a_file_under_any_name_that_a_run_writes_stays(tour, tmp_path):
    run = ("run", "app", "--deps", "--with-debs", "--test-command", "true", "--sign-key", tour.key)
    tour(*run)
    tour("export", "wheelhouse")
    written = [path for path in tmp_path.glob("wheelhouse/**/*") if path.is_file()]
    debs = [path for path in written if path.suffix == ".deb"]
    assert len(written) - len(debs) >= 8

    lost = []
    for path in sorted({*written} - {*debs[1:]}):
        shutil.rmtree(tmp_path / "wheelhouse")
        (files := UsersFiles()).write(path)
        ran = tour(*run, status=None)
        assert ran.status == 0 or path.name in ran.stderr, ran.stderr
        lost += files.lost

    shutil.rmtree(tmp_path / "wheelhouse")
    tour(*run)
    (files := UsersFiles()).write(tmp_path / "wheelhouse.inputs.tar")
    tour("export", "wheelhouse", status=None)
    assert not lost + files.lost, "\n".join(lost + files.lost)


@pytest.mark.parametrize("page", ["index.html", "app/index.html"])
def test_a_page_under_a_name_that_a_farm_exports_stays(tour, tmp_path, page):
    files = UsersFiles()
    files.write(tmp_path / "site" / TARGET / "simple" / page)
    with Farm(tmp_path / "farm") as farm:
        farm.publish("app", "1.0")
        tour.cli.environment |= farm.environment
        tour("farm", "export", "site", status=None)
    assert not files.lost
