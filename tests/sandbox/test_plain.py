"""A test runs on a plain system, which has none of the adjustments that make builds repeat."""

import shlex

PROBE = """
import logging.handlers, os, posix, ssl, sys
print("own functions:", os.listdir is posix.listdir, os.uname is posix.uname)
print("own uname:", open("/usr/bin/uname", "rb").read(4) == b"\\x7fELF", os.uname().machine)
print("random hashes:", sys.flags.hash_randomization)
print("authorities:", len(ssl.create_default_context().get_ca_certs()) > 50)
log = logging.handlers.SysLogHandler("/dev/log").socket
print("logged:", sum(log.send(b"x") for _ in range(2000)))
open("made", "x").close()
"""
PLAIN = [
    "own functions: True True",
    "own uname: True armv7l",
    "random hashes: 1",
    "authorities: True",
    "logged: 2000",
]


def test_a_test_and_a_shell_get_what_a_board_has(cli, publish):
    publish("plain")
    command = shlex.join(["python", "-c", PROBE])

    ran = cli.run("plain", "--test-command", command)

    assert ran.record["test"]["lines"] == PLAIN
    entered = cli("shell", "wheelhouse", "--", command)
    assert (entered.status, entered.stdout.splitlines()) == (0, PLAIN), entered.stderr
