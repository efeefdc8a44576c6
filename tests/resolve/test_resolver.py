import subprocess
import sys
from datetime import UTC, datetime

import pytest
from packaging.requirements import Requirement as R

from builder.errors import BuildFailure, Cause
from builder.events import Collecting, Warned
from builder.index.metadata import MAX_METADATA_SIZE
from builder.resolve.resolver import resolve
from builder.util.files import sha256_of
from tests.support.dists import core_metadata, make_sdist, make_wheel
from tests.support.index import Reply
from tests.support.piwheels import use_as_defaults


class World:
    """An index to publish on, and a `build` that makes the wheel that an sdist promises."""

    def __init__(self, index, folder, cache, new_finder, events):
        self.index, self.folder, self.cache = index, folder, cache
        self.new_finder, self.events = new_finder, events
        self.built, self.promises = [], {}

    def wheel(self, release, *requires, tag="py3-none-any", files={}, python=None, **listing):  # noqa: B006
        name, version = release.split()
        path = make_wheel(self.folder, name, version, files, requires, tag, requires_python=python)
        self.index.add(path, **listing)
        return path

    def sdist(self, release, *requires, static=None):
        self.promises[release] = requires
        name, version = release.split()
        info = core_metadata(name, version, static or (), None, "2.1" if static is None else "2.2")
        self.index.add(make_sdist(self.folder, name, version, {"PKG-INFO": info}))

    def build(self, candidate):
        self.built.append(str(candidate))
        requires = self.promises[str(candidate)]
        wheel = make_wheel(self.folder / "built", *str(candidate).split(), requires=requires)
        return self.cache.add_file(wheel)

    def resolve(self, *texts, settings={}, **options):  # noqa: B006
        options = {"build": self.build, "emit": self.events} | options
        self.result = resolve([*map(R, texts)], finder=self.new_finder(**settings), **options)
        return [str(each.candidate) for each in self.result]

    @property
    def downloads(self):
        return sorted(p.removeprefix("/files/") for p in self.index.paths if "/files/" in p)


@pytest.fixture
def world(index, tmp_path, cache, new_finder, events):
    return World(index, tmp_path / "dists", cache, new_finder, events)


def test_collecting_and_install_order_are_pips(world, events, tmp_path):
    world.wheel("app 1", "zlib>=1", "mid<2", "base")
    world.wheel("mid 1", "base", "turbo; os_name == 'posix'")
    for release in ("zlib 1", "base 1", "turbo 1", "tool 1"):
        world.wheel(release)
    ours = world.resolve("tool", "app")
    command = ["install", "--isolated", "--no-cache-dir", "--disable-pip-version-check"]
    command += ["--no-compile", "-i", world.index.url, "-t", tmp_path / "site", "tool", "app"]
    lines = subprocess.check_output([sys.executable, "-m", "pip", *command], text=True).splitlines()
    assert f"Installing collected packages: {', '.join(r.split()[0] for r in ours)}" in lines
    assert [line for line in lines if line.startswith("Collecting")] == [
        f"Collecting {event.requirement}" + (f" (from {event.parent})" if event.parent else "")
        for event in events.of(Collecting)
    ]
    assert events.kinds == ["Collecting", "Downloading"] * 6
    assert all(each.path.name == sha256_of(each.path) for each in world.result)


def test_markers_and_tags_are_the_targets(world):
    world.wheel("a 1", "arm; platform_machine == 'armv7l'", "pc; platform_release != '6.1.0'")
    world.wheel("arm 2", tag="cp311-cp311-manylinux2014_x86_64")
    world.wheel("arm 1")
    best = world.wheel("arm 1", tag="cp311-cp311-manylinux_2_31_armv7l")
    assert world.resolve("a", "win; sys_platform == 'win32'") == ["arm 1", "a 1"]
    assert world.result[0].candidate.filename == best.name


def test_backtracking(world):
    world.wheel("a 2", "c>=2")
    world.wheel("a 1", "c")
    world.wheel("b 1", "c<2")
    world.wheel("c 1")
    world.wheel("c 2")
    assert world.resolve("a", "b") == ["c 1", "b 1", "a 1"]


def test_extras_follow_the_version_of_their_project(world, events):
    for version in range(1, 7):
        world.wheel(f"a {version}", "a[Re_al]; extra == 'all'", f"b=={version}; extra == 're-al'")
        world.wheel(f"b {version}")
    assert world.resolve("a[all,nope]", "a<2") == ["b 1", "a 1"]
    assert not any(name.startswith(("a-2", "a-3", "a-4", "a-5")) for name in world.downloads)
    assert [w.message for w in events.of(Warned)] == ["a 1 does not provide the extra 'nope'."]


def test_cycles_of_wheels(world):
    world.wheel("z 1", "a")
    world.wheel("a 1", "b", "a")
    world.wheel("b 1", "a")
    assert world.resolve("z")[-1] == "z 1"


def test_constraints_bind_but_add_nothing(world, fails):
    world.wheel("a 1")
    world.wheel("a 2")
    assert world.resolve("a", constraints=[R("A<2"), R("b==1")]) == ["a 1"]
    failure = fails("unresolvable", world.resolve, "a>=2", constraints=[R("a<2")])
    assert failure.lines == ("a>=2 was requested", "a constraint says a<2")


def test_a_conflict_says_who_asked_for_what(world, fails):
    world.wheel("a 1", "c>=2")
    world.wheel("b 1", "c<2")
    world.wheel("c 1")
    world.wheel("c 2")
    failure = fails("unresolvable", world.resolve, "a", "b")
    assert "a 1 requires c>=2; b 1 requires c<2" in failure.message


def test_a_missing_dependency_is_named(world, fails):
    world.wheel("a 1", "ghost>=1")
    message = fails("unresolvable", world.resolve, "a").message
    assert "ghost>=1, which a 1 requires. Found no project named ghost" in message


def test_an_index_that_is_down_stays_so(world, fails):
    world.wheel("a 1")
    world.wheel("a 2", "b")
    world.index.always("/simple/b/", Reply(503))
    fails("index-unavailable", world.resolve, "a")


def test_too_many_rounds(world, fails):
    world.wheel("a 1", "b")
    world.wheel("b 1")
    assert world.resolve("a", settings={"max_rounds": 2}) == ["b 1", "a 1"]
    assert "--max-rounds" in fails("limit", world.resolve, "a", settings={"max_rounds": 1}).hint


def test_binaries_are_preferred_unless_told_otherwise(world, fails):
    world.wheel("a 1")
    world.sdist("a 2")
    assert (world.resolve("a", settings={"no_binary": (":all:",)}), world.built) == (["a 1"], [])
    assert world.resolve("a", prefer_binary=False) == ["a 2"]
    assert world.resolve("a", no_binary=[":all:"]) == ["a 2"]
    assert world.result[0].path == world.build(world.result[0].candidate)
    failure = fails("unresolvable", world.resolve, "a>1", settings={"only_binary": ("a",)})
    assert "--only-binary" in failure.message


def test_a_failed_build_propagates(world):
    world.sdist("a 1")
    world.sdist("a 2")
    failure = BuildFailure(Cause.BUILD_ERROR, "no")

    def build(candidate):
        raise failure

    with pytest.raises(BuildFailure) as caught:
        world.resolve("a", build=build)
    assert (caught.value.cause, caught.value.message) == (failure.cause, failure.message)


def test_wheels_have_their_say_before_anything_is_built(world):
    world.sdist("a 1")
    world.sdist("a 2")
    world.wheel("b 1", "a<2")
    assert (world.resolve("a", "b"), world.built) == (["a 1", "b 1"], ["a 1"])


def test_static_metadata_spares_builds(world):
    world.sdist("a 1", static=[])
    for version in range(2, 8):
        world.sdist(f"a {version}", "ghost", static=["ghost"])
    assert (world.resolve("a"), world.built) == (["a 1"], ["a 1"])


def test_static_metadata_that_was_wrong_is_corrected(world):
    world.sdist("a 1", "b", static=[])
    world.wheel("b 1")
    assert (world.resolve("a"), world.built) == (["b 1", "a 1"], ["a 1"])


def test_backtracking_builds_only_a_few_sdists(world, fails):
    for version in range(1, 9):
        world.sdist(f"a {version}", "ghost")
    assert "ghost" in fails("unresolvable", world.resolve, "a").message
    assert world.built == ["a 8", "a 7", "a 6"]


def test_metadata_files_spare_downloads(world):
    world.wheel("a 2", "ghost", metadata=True)
    wheel = world.wheel("a 1", metadata=True).name
    assert world.resolve("a") == ["a 1"]
    assert world.downloads == [wheel, f"{wheel}.metadata", "a-2-py3-none-any.whl.metadata"]
    assert world.resolve("a", settings={"offline": True}) == ["a 1"]


@pytest.mark.parametrize("reply", [Reply(404), Reply(200, body="garbage")])
def test_the_wheel_stands_in_for_a_bad_metadata_file(world, reply):
    world.wheel("a 1", "b", metadata=True)
    world.wheel("b 1")
    world.index.always("*.metadata", reply)
    assert world.resolve("a") == ["b 1", "a 1"]


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        (core_metadata("a", "2", requires_python=">=3.12"), "requires Python >=3.12"),
        (core_metadata("a", "2", ["b>=1.*"]), "invalid requirement 'b>=1.*'"),
        (core_metadata("a", "2", ["b; " + "(" * 5000]), "invalid requirement"),
        (core_metadata("a", "2", ["b @ file:///nowhere/b-1.zip"]), "requires a local file"),
        (core_metadata("a", "3"), "says a 3"),
        (b"\xff\x00", "no valid name and version"),
        (b"x" * (MAX_METADATA_SIZE + 1), "over the limit"),
    ],
    ids=lambda value: value[:20] if len(value) < 40 else "",
)
def test_a_wheel_with_bad_metadata_is_passed_over(world, events, fails, metadata, reason):
    world.wheel("a 1")
    world.wheel("a 2", files={"a-2.dist-info/METADATA": metadata})
    assert world.resolve("a") == ["a 1"]
    assert reason in events.of(Warned)[0].message
    assert reason in fails("unresolvable", world.resolve, "a==2").message


def test_a_wheel_that_is_no_zip_is_passed_over(world):
    world.sdist("a 1")
    (junk := world.folder / "a-1-py3-none-any.whl").write_text("<html>")
    world.index.add(junk)
    assert (world.resolve("a"), world.built) == (["a 1"], ["a 1"])


def test_installed_releases_are_kept_in_silence(world, events):
    world.wheel("a 1", "b")
    world.wheel("b 1")
    world.wheel("unneeded 1")
    world.resolve("a", "unneeded")
    installed = world.result
    world.wheel("a 2")
    events.clear()
    world.index.requests.clear()
    assert world.resolve("a", installed=installed) == ["b 1", "a 1"]
    assert (events, world.index.paths) == ([], [])
    assert world.resolve("a>1", installed=installed) == ["a 2"]


def test_provided_names_are_left_out(world):
    world.wheel("a 1", "C_Make>=99")
    assert world.resolve("a", "C.Make", provided=["c-make"]) == ["a 1"]


def test_as_of_is_soft_and_the_setting_is_hard(world, fails):
    for year in (2018, 2020, 2022, 2024):
        world.wheel(f"a {year}", uploaded=f"{year}-06-01T00:00:00Z")
    then = datetime(2021, 1, 1, tzinfo=UTC)
    assert world.resolve("a", as_of=then) == ["a 2020"]
    assert world.resolve("a", as_of=then, constraints=[R("a>2020")]) == ["a 2022"]
    fails("unresolvable", world.resolve, "a>2020", settings={"as_of": then})


def test_a_pinned_yanked_release_warns(world, events):
    world.wheel("a 1", yanked="oops")
    assert world.resolve("a==1") == ["a 1"]
    assert [warning.kind for warning in events.of(Warned)] == ["yanked"]


def test_direct_urls(world, tmp_path, fails):
    local = make_wheel(tmp_path, "a", "1", requires=["c; extra == 'x'"]).as_uri()
    world.wheel("a 2")
    world.wheel("b 1", "a")
    world.wheel("c 1")
    assert world.resolve("b", f"a[x] @ {local}") == ["c 1", "a 1", "b 1"]
    assert world.resolve("b", constraints=[R(f"a @ {local}")]) == ["a 1", "b 1"]
    fails("unresolvable", world.resolve, f"a @ {local}", "a>=2")
    fails("unresolvable", world.resolve, f"a @ {local}", local_files=False)


def test_an_archive_that_states_no_version_is_built_to_learn_it(world, tmp_path):
    archive = make_sdist(tmp_path, "a", "1", {"PKG-INFO": ""}).rename(tmp_path / "main.tar.gz")
    wheel = world.cache.add_file(make_wheel(tmp_path, "a", "7"))
    assert world.resolve(f"a @ {archive.as_uri()}", "a>=7", build=lambda _: wheel) == ["a 7"]


def test_allowed_hashes(world, fails):
    world.wheel("a 1", "b", tag="cp311-cp311-linux_armv7l")
    pure = world.wheel("a 1", "b")
    world.wheel("b 1", hashes={})
    allowed, wrong = {"A": [f"sha256:{sha256_of(pure)}"]}, [f"sha256:{'0' * 64}"]
    world.resolve("a", hashes=allowed)
    assert world.result[1].path.name == sha256_of(pure)
    fails("hash-mismatch", world.resolve, "a", hashes={"a": wrong})
    fails("hash-mismatch", world.resolve, "b", hashes={"b": wrong})
    failure = fails("hash-mismatch", world.resolve, "a", hashes=allowed, require_hashes=True)
    assert "b, which a requires, has no --hash" in failure.message


@pytest.mark.parametrize("metadata", [False, True])
def test_a_rejected_wheel_gives_way_to_its_sdist(world, events, metadata):
    world.wheel("a 1", "b", "c; extra == 'x'", metadata=metadata)
    world.sdist("a 1", "b", "c; extra == 'x'")
    world.wheel("b 1", metadata=metadata)
    world.wheel("c 1", metadata=metadata)
    seen = []

    def reject(candidate, path):
        seen.append(candidate.name)
        return "it is empty" if candidate.name == "a" else None

    assert world.resolve("a[x]", reject=reject) == ["c 1", "b 1", "a 1"]
    assert (world.built, sorted(seen)) == (["a 1"], ["a", "b", "c"])
    (warning,) = events.of(Warned)
    assert warning.message == "Passing over a-1-py3-none-any.whl: it is empty."


@pytest.fixture
def optional(serve, index, monkeypatch):
    """The optional index, beside `index` as the default one. Use it with `DEFAULTS`."""
    optional = serve("html")
    use_as_defaults(monkeypatch, index, optional)
    return optional


DEFAULTS = {"index_url": None}


@pytest.mark.parametrize("reply", [Reply(404), Reply(403), Reply(503), Reply(body="other bytes")])
def test_a_bad_file_on_the_optional_index_is_passed_over(world, optional, events, reply):
    world.sdist("a 1")
    optional.add(make_wheel(world.folder, "a", "1"))
    optional.always("/files/*", reply)
    assert (world.resolve("a", settings=DEFAULTS), world.built) == (["a 1"], ["a 1"])
    assert ["a-1-py3-none-any.whl" in warning.message for warning in events.of(Warned)] == [True]


def test_an_optional_index_that_serves_no_file_is_not_asked_for_each(world, optional):
    world.sdist("a 9")
    for version in range(1, 10):
        optional.add(make_wheel(world.folder, "a", str(version)))
    optional.always("/files/*", Reply(503))
    assert world.resolve("a", settings=DEFAULTS) == ["a 9"]
    assert len({path for path in optional.paths if "/files/" in path}) == 2


def test_the_first_preferred_index_to_have_a_project_is_its_only_one(world, serve):
    (own := serve()).add(make_wheel(world.folder, "private", "1", requires=["public"]))
    world.wheel("private 9")
    world.wheel("public 1")
    chosen = world.resolve("private", settings={"package_index": (f"*={own.url}",)})
    assert chosen == ["public 1", "private 1"]
    assert "/simple/private/" not in world.index.paths


def test_what_a_locked_project_requires_is_not_looked_at(world):
    world.wheel("a 1", "b<1", "omitted")
    world.wheel("b 1")
    assert world.resolve("a==1", "b==1", locked=["a", "b"]) == ["b 1", "a 1"]
