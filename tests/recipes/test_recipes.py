import hashlib

import pytest
from packaging.version import Version

from builder.errors import UsageError
from builder.recipes.files import recipe_for
from builder.records.recipe import Recipe
from builder.settings import Settings
from tests.support.index import Reply

PATCH = "--- /dev/null\n+++ b/added.txt\n@@ -0,0 +1 @@\n+patched\n"


def recipe(folder, text, version="1.5"):
    (folder / "demo.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return recipe_for(Settings(recipe_dir=(folder,)), "demo", Version(version), "bookworm-armv7l")


def test_all_that_a_recipe_can_do(cli, publish, index):
    index.always("/blob", Reply(body="downloaded"))
    cli.write_config("recipes/add.patch", PATCH)
    cli.write_config(
        "recipes/any-name.toml",
        f"""
        package = "Dish"
        versions = ">=1,<2"
        runtime-apt = ["libyaml-0-2"]
        patches = ["add.patch"]
        environment = {{ FLAVOUR = "mild" }}
        config-settings = {{ heat = "low" }}
        memory = "2G"
        [[downloads]]
        url = "{index.origin}/blob"
        sha256 = "{hashlib.sha256(b"downloaded").hexdigest()}"
        path = "~/.cache/blob"
        """,
    )
    build = """
        texts = [open(os.path.expanduser(name)).read() for name in ('added.txt', '~/.cache/blob')]
        files['got'] = repr([*texts, os.environ['FLAVOUR'], config_settings])
    """
    publish("dish", build=build)

    ran = cli.run("dish==1.0")

    assert ran.member("got") == repr(["patched\n", "downloaded", "mild", {"heat": "low"}])
    assert ran.record["apt_dependencies"] == ["libyaml-0-2"]
    for path in cli.config.glob("recipes/*"):
        path.unlink()
    assert cli("verify", ran.record_file).status == 0


def test_a_job_variable_holds_the_job_count_and_is_no_input(cli, publish):
    publish("own", build="print('jobs:', os.environ['OWN_JOBS'])")
    cli.write_config("recipes/own.toml", 'job-variables = ["OWN_JOBS"]')
    runs = {jobs: cli.run("own==1.0", "--rebuild", "-v", "-j", jobs) for jobs in (1, 3)}
    assert all(f"jobs: {jobs}" in ran.stderr for jobs, ran in runs.items())
    assert runs[1].record["inputs_digest"] == runs[3].record["inputs_digest"]


def test_a_patch_that_does_not_apply_is_named(cli, publish):
    cli.write_config("recipes/bad.patch", "--- a/absent\n+++ b/absent\n@@ -1 +1 @@\n-a\n+b\n")
    cli.write_config("recipes/dish.toml", 'patches = ["bad.patch"]')
    publish("dish")
    assert "bad.patch does not apply" in cli.run("dish==1.0").stderr


def test_a_patch_keeps_the_line_ends_of_the_file_that_it_changes(tmp_path):
    for_dos_file = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\r\n+b\r\n"
    for saved, read in ((for_dos_file, for_dos_file), (PATCH.replace("\n", "\r\n"), PATCH)):
        (tmp_path / "p").write_bytes(saved.encode())
        assert recipe(tmp_path, "patches = ['p']").patches[0].text == read


def test_a_recipe_applies_only_within_its_scope(tmp_path):
    text = 'versions = "<2"\napt = ["m4"]'
    assert recipe(tmp_path, text).apt == ("m4",)
    assert recipe(tmp_path, text, "2.0") == Recipe()
    assert recipe(tmp_path, f'{text}\ntargets = ["trixie-armv7l"]') == Recipe()
    assert recipe(tmp_path, text.replace("\n", "\r\n").encode("utf-16")).apt == ("m4",)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("enviroment = {}", "Did you mean environment?"),
        ("version = '1'", "Did you mean versions?"),
        ("apt = 'm4'", "apt"),
        ("apt = ['--purge']", "apt[0]"),
        ("versions = '1.5'", "versions"),
        ("build-requires = ['a b']", "build-requires"),
        ("memory = 'lots'", "memory"),
        ("downloads = [{url = 'x', path = 'y'}]", "sha256"),
        (f"downloads = [{{url = 'x', path = '../y', sha256 = '{'0' * 64}'}}]", "downloads"),
        ("package = 'demo.'", "package"),
        ("```toml\napt = []\n```", "Remove the ```"),
        ("apt = [", "not valid TOML"),
    ],
)
def test_errors_name_the_file_and_the_key(tmp_path, text, words):
    with pytest.raises(UsageError) as caught:
        recipe(tmp_path, text)
    assert "demo.toml" in caught.value.message
    assert words in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize(
    ("package", "version", "target"),
    [
        ("grpcio", "1.70", "bookworm-armv7l"),
        ("lgpio", "0.2", "bookworm-armv7l"),
        ("matplotlib", "3.10.9", "bookworm-armv7l"),
        ("matplotlib", "3.11.2", "bookworm-armv7l"),
        ("numpy", "2.2", "bookworm-armv6l"),
        ("opencv-python-headless", "4.12", "trixie-aarch64"),
        ("picamera", "1.13", "bookworm-armv7l"),
        ("pillow", "11", "bookworm-armv7l"),
        ("pyusb", "1.2", "bookworm-armv7l"),
        ("scipy", "1.17", "bookworm-armv7l"),
    ],
)
def test_shipped_recipes_apply_unless_switched_off(package, version, target):
    def load(**settings):
        return recipe_for(Settings(**settings), package, Version(version), target)

    assert load() != Recipe()
    assert load(no_shipped_recipes=True) == Recipe()


def test_a_recipe_for_a_target_holds_for_its_other_pythons():
    def settings_for(target):
        return recipe_for(Settings(), "numpy", Version("2.2"), target).config_settings

    assert settings_for("trixie-armv6l-cp314t") == settings_for("trixie-armv6l") != {}
    assert settings_for("trixie-aarch64-cp314t") == {}


def test_a_patch_that_was_pasted_without_its_last_line_end(tmp_path):
    (tmp_path / "p").write_text(PATCH.rstrip())
    assert recipe(tmp_path, "patches = ['p']").patches[0].text == PATCH


def test_a_flag_may_be_repeated_and_may_name_the_origin(tmp_path):
    flags = ("-lone", "-ltwo", "-lone", "-rpath=$ORIGIN/../lib")
    assert recipe(tmp_path, f"link-flags = {list(flags)}").link_flags == flags
