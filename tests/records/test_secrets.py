import pytest

from builder.recipes.files import recipe_for
from builder.records.recipe import Recipe
from builder.records.secrets import concealer, hider, may_be_secret, with_changed_values
from builder.settings import Settings
from builder.util.userfiles import shipped_dir


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("CFLAGS", "-O2 -DNDEBUG -I/opt/include", False),
        ("SETUPTOOLS_SCM_PRETEND_VERSION", "1.2.dev3+gabc", False),
        ("USE_AUTH", "0", False),
        ("MODE", "release", False),
        ("--build-option", "--with-libyaml", False),
        ("FEED_TOKEN", "abc", True),
        ("api-key", "1234", True),
        ("LICENCE", "x7-Kq2-99", True),
        ("CFLAGS", '-O2 -DAPI_TOKEN="x7-Kq2-99"', True),
        ("CMAKE_ARGS", "-DSOURCE=https://files.example/a.tgz?sig=x", True),
        ("REPO", "ssh://git@host.example/x", True),
    ],
)
def test_what_may_be_secret(name, value, is_secret):
    assert may_be_secret(name, value) is is_secret


def test_output_loses_a_secret_and_the_secret_part_of_a_flag():
    hide = hider(Recipe(environment={"TOKEN": "hunter2", "CFLAGS": "-O2 -DAPI_KEY=x7-Kq2-99"}))
    assert hide("gcc -DAPI_KEY=x7-Kq2-99 hunter2") == "gcc -DAPI_KEY=**** ****"


@pytest.mark.parametrize("name", sorted({path.stem for path in shipped_dir().glob("recipes/*")}))
def test_shipped_recipes_stay_readable(name):
    recipe = recipe_for(Settings(), name, None, "bookworm-armv7l")
    assert with_changed_values(recipe, concealer("0" * 64)) == recipe
