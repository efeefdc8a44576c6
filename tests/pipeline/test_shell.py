import os
import re

from tests.support.dists import make_wheel


def test_the_shell_has_the_source_and_requirements_and_shows_the_failure(
    cli, publish, index, tmp_path
):
    index.add(make_wheel(tmp_path, "tool", "1.0", {"tool.py": "print('tool is here')"}))
    publish("broken", build_requires=["tool"], build="sys.exit('a ' + 'bad day')")
    cli.run("broken==1.0")

    ran = cli("shell", "broken==1.0", input="uname -m; ls; python -c 'import tool'; exit 7")

    assert ran.status == 7
    assert {"armv7l", "backend.py", "tool is here"} <= set(ran.stdout.splitlines())
    assert "a bad day" in ran.stderr
    command = re.search("The command that failed: (.*)", ran.stderr)[1]
    assert "a bad day" in cli("shell", "broken==1.0", input=command).stdout


def test_on_a_terminal_the_guest_has_one_of_its_own(cli, publish):
    publish("calm")
    ours, theirs = os.openpty()
    with cli.start("shell", "calm==1.0", stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        while b"calm:/build/src$" not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, b"test -t 0 && [[ $- == *m* ]] && exit 5; exit 1\n")
        assert process.wait(120) == 5
    os.close(ours)


def test_one_command(cli, publish):
    publish("brief")
    ran = cli("shell", "brief==1.0", "--", "sh", "-c", "ls -d 'backend.py'; exit 4")
    assert (ran.status, ran.stdout, ran.stderr) == (4, "backend.py\n", "")
    mistaken = cli("shell", "brief==1.0", "-c", "ls -l")
    assert (mistaken.status, "SPEC -- COMMAND" in mistaken.stderr) == (2, True)
