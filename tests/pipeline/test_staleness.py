"""A reused result is the one that an empty cache would give."""

import random
import shutil
import zipfile
from datetime import timedelta

import msgspec

import builder
from builder import events
from builder.cache.store import Cache
from builder.targets.debian.locks import NOTE_KIND, note_key, stored_lock
from builder.targets.definition import load_target
from tests.support.dists import make_wheel
from tests.support.projects import tiny_sdist

# Each wheel tells all that went into it, and into the wheels that it was built with.
TELLS = """
    import importlib
    below = [importlib.import_module(name).MADE for name in {below!r}]
    made = [VERSION, {edition!r}, os.environ.get("FLAVOUR"), config_settings, below]
    files[NAME + ".py"] = f"MADE = {{made!r}}"
"""
NEEDS = {"app": ["tool", "plain"], "tool": ["base"], "base": []}


class World:
    """`app` is on an index. It is built with `tool`, which is built with `base`, and `plain`."""

    def __init__(self, folder, index, warm_cache):
        self.folder, self.index, self.warm_cache = folder, index, warm_cache
        self.links, self.recipes = folder / "links", folder / "recipes"
        self.recipes.mkdir()
        self.config_settings = ()
        for name in ("app", "tool"):
            index.add(self.sdist(folder / "published", name, 0))
        self.sdist(self.links, "base", 0)
        # A shared file shows that the folder and the index hold one project.
        shutil.copy(folder / "published/tool-1.0.tar.gz", self.links)
        self.replace_wheel(0)

    def sdist(self, folder, name, edition, version="1.0"):
        build = TELLS.format(below=NEEDS[name], edition=edition)
        return tiny_sdist(folder, name, version, build=build, build_requires=NEEDS[name])

    def replace_wheel(self, edition, version="1.0"):
        make_wheel(self.links, "plain", version, {"plain.py": f"MADE = {version, edition}"})

    def changes(self, edition):
        def recipe(name):
            text = f"environment = {{FLAVOUR = '{edition}'}}" if edition else ""
            return lambda: (self.recipes / f"{name}.toml").write_text(text)

        return {
            **{f"the recipe of {name}": recipe(name) for name in NEEDS},
            "a wheel's bytes": lambda: self.replace_wheel(edition),
            "a newer wheel": lambda: self.replace_wheel(edition, "2.0"),
            "an sdist's bytes": lambda: self.sdist(self.links, "base", edition),
            "a local sdist for a pin": lambda: self.sdist(self.links, "app", edition),
            "a newer local sdist": lambda: self.sdist(self.links, "tool", edition, "2.0"),
            "a flag": lambda: setattr(self, "config_settings", (f"a={edition}",)),
        }

    def made(self, cache, name="app"):
        settings = builder.Settings(
            cache_dir=cache,
            wheel_dir=self.folder / "out",
            index_url=self.index.url,
            find_links=(str(self.links),),
            recipe_dir=(self.recipes,),
            config_settings=self.config_settings,
        )
        result = builder.build(f"{name}==1.0", settings)
        assert result.wheel, result.record.failure
        with zipfile.ZipFile(result.wheel) as wheel:
            return wheel.read(f"{name}.py")

    def made_afresh(self, name="app"):
        """Build with a cache that has the target, and no result."""
        cache = self.folder / "fresh"
        shutil.rmtree(cache, ignore_errors=True)
        (cache / "notes").mkdir(parents=True)
        for link in (*self.warm_cache.iterdir(), *(self.warm_cache / "notes").iterdir()):
            if link.is_symlink():
                (cache / link.relative_to(self.warm_cache)).symlink_to(link.resolve())
        return self.made(cache, name)


def test_any_changes_and_runs_give_what_an_empty_cache_would(tmp_path, index, warm_cache):
    world, chance, done = World(tmp_path, index, warm_cache), random.Random(1), []
    world.made(warm_cache)
    for kind in chance.sample(sorted(world.changes(0)), 9):
        edition = chance.randrange(3)  # So that some changes go back to an earlier state.
        world.changes(edition)[kind]()
        done.append((kind, edition))
        if chance.random() < 0.3:
            world.made(warm_cache, chance.choice(["tool", "base"]))
        assert world.made(warm_cache) == world.made_afresh(), done


def test_a_requirement_that_was_rebuilt_with_other_bytes_is_noticed(cli, publish):
    publish("tool", build="files['tool.py'] = f'STAMP = {os.urandom(8)}'")
    publish("user", build_requires=["tool"], build="import tool; files['s'] = tool.STAMP")
    first = cli.run("user==1.0").record
    assert cli.run("user==1.0").record == first

    tool = cli.run("tool==1.0", "--rebuild").record["wheel"]["sha256"]

    assert cli.run("user==1.0").record["build_requirements"][0]["sha256"] == tool


def test_a_failure_leaves_the_record_and_log_of_a_good_wheel(cli, publish, index):
    publish("steady")
    good = cli.run("steady==1.0")
    before = good.record_file.read_bytes(), good.log_file.read_bytes()
    index.remove("steady-1.0.tar.gz")

    failed = cli.run("steady==1.0", "--rebuild")

    assert (good.record_file.read_bytes(), good.log_file.read_bytes()) == before
    assert failed.record_file.name == "steady-1.0-bookworm-armv7l.failed.record.json"
    assert '"status": "failed"' in failed.record_file.read_text()
    assert cli.run("steady==1.0").status == 0
    assert not list(good.folder.glob("*.failed.*"))


def test_a_wheel_of_the_old_lock_is_not_cached_under_the_new(publish, index, own_cache, tmp_path):
    publish("app")
    settings = builder.Settings(cache_dir=own_cache, index_url=index.url, wheel_dir=tmp_path / "w")
    target, seen = load_target(settings.target[0]), []

    def update_the_target(event):
        if isinstance(event, events.BuildingWheels):
            with Cache(own_cache) as cache:
                lock = stored_lock(cache, target)
                later = msgspec.structs.replace(lock, created=lock.created + timedelta(seconds=1))
                cache.save(NOTE_KIND, note_key(target), later)

    builder.build("app==1.0", settings, on_event=update_the_target)
    assert builder.build("app==1.0", settings, on_event=seen.append).wheel
    assert not any(isinstance(event, events.WheelReused) for event in seen)
