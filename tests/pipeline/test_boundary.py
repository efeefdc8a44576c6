"""What a build leaves behind is untrusted, and it can change nothing but its own folder."""

import pytest

from tests.support.dists import make_wheel

WHEEL = "odd-1.0-py3-none-any.whl"


@pytest.mark.parametrize(
    "build",
    [
        f"os.symlink(OUTSIDE, folder + '/{WHEEL}'); return '{WHEEL}'",
        f"os.rmdir(folder); os.symlink(os.path.dirname(OUTSIDE), folder); return '{WHEEL}'",
        f"os.mkfifo(folder + '/{WHEEL}'); return '{WHEEL}'",
        f"os.mkdir(folder + '/{WHEEL}'); return '{WHEEL}'",
        "return OUTSIDE",
        "return '../' * 30 + OUTSIDE[1:]",
        "return 'x' * 5000 + '\\x1b[2J\\0'",
        "files['../escape'] = ''",
    ],
)
def test_only_a_sound_regular_file_is_taken_for_the_wheel(cli, publish, tmp_path, build):
    outside = make_wheel(tmp_path / "outside", "odd", "1.0", {"odd.py": "the host's"})
    publish("odd", build=build, more=f"OUTSIDE = {str(outside)!r}")
    ran = cli.run("odd==1.0")
    assert ran.cause == "bad-wheel"
    assert "\x1b" not in ran.stderr


@pytest.mark.parametrize(
    ("leave", "cause"),
    [
        ("os.mkfifo(reply)", "build-error"),
        ("os.symlink('/dev/zero', reply)", "build-error"),
        ("open(reply, 'w').write('[' * 100000)", "build-error"),
        ("open(reply, 'w').write('{\"warnings\": 1}')", "build-error"),
        ("open(reply, 'w').truncate(10**10)", "limit"),
    ],
)
def test_a_forged_hook_reply(cli, publish, leave, cause):
    publish("odd", build=f"reply = sys.argv[2] + '/output.json'; {leave}; os._exit(0)")
    assert cli.run("odd==1.0").cause == cause


def test_a_build_cannot_change_its_requirements_or_its_root(cli, publish, index, tmp_path):
    index.add(make_wheel(tmp_path, "tool", "1.0", {"tool.py": ""}))
    build = """
        import tool
        refused = []
        for path in (tool.__file__, os.__file__, '/usr/bin/gcc', '/venv/new', sys.argv[0]):
            try:
                open(path, 'a').close()
            except OSError:
                refused.append(path)
        files['refused'] = str(len(refused))
    """
    publish("meddler", build=build, build_requires=["tool"])
    assert cli.run("meddler==1.0").member("refused") == "5"


def test_a_build_sees_nothing_of_an_earlier_one(cli, publish):
    build = """
        places = [os.path.expanduser('~/mark'), '/tmp/mark', '/var/tmp/mark', '/build/mark']
        files['found'] = repr([place for place in places if os.path.exists(place)])
        for place in places:
            open(place, 'w').close()
    """
    publish("marker", build=build)
    assert [cli.run("marker==1.0", "--rebuild").member("found") for _ in range(2)] == ["[]"] * 2


def test_closed_and_deep_folders_are_cleaned_up(cli, publish):
    build = """
        os.makedirs('closed/inner'); os.chmod('closed', 0)
        for _ in range(1500):
            os.mkdir('deep'); os.chdir('deep')
    """
    publish("messy", build=build)
    ran = cli.run("messy==1.0")
    assert ran.status == 0
    tracker = ran.log[0].rpartition(" ")[2]
    assert not (cli.folder / tracker).parent.exists()


def test_a_full_path_from_build_wheel_is_taken_as_pip_takes_it(cli, publish):
    more = """
        by_name = build_wheel
        def build_wheel(folder, *rest):
            return os.path.join(folder, by_name(folder, *rest))
    """
    publish("wordy", more=more)
    assert cli.run("wordy==1.0").wheel.name == "wordy-1.0-py3-none-any.whl"
