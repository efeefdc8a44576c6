import gzip
import json
import os
import struct
from datetime import UTC, datetime

import pytest

from builder.settings import Settings
from builder.wheels.causes import Circumstances, likely_causes
from tests.support.dists import make_wheel

TELLS_THE_TIME = """
    import datetime, time
    files['day.txt'] = repr([
        datetime.date.today(), datetime.datetime.now(), datetime.datetime.utcnow(), time.time(),
        time.strftime('%c'), time.gmtime(), time.ctime(), subprocess.getoutput('date +%F'),
        subprocess.getoutput('date -u -d @86400 +%F'),
    ])
    files['jobs.txt'] = os.environ['MAX_JOBS']
"""


def test_a_second_build_is_recorded_and_an_unverified_result_does_not_stand_in(cli, publish):
    publish("steady")
    assert cli.run("steady==1.0").record["reproducibility"] is None

    ran = cli.run("steady==1.0", "--verify", "--strict")

    verdict = ran.record["reproducibility"]
    assert verdict["varied"] == ["clock", "job count", "paths", "emulation"]
    assert (verdict["reproduced"], verdict["sha256"]) == (True, ran.record["wheel"]["sha256"])
    summary = json.loads(cli("log", "--json", ran.log_file).stdout)
    assert (summary["status"], summary["wheel"]["sha256"]) == ("built", verdict["sha256"])


def test_the_clock_and_the_job_count_are_fixed_by_a_repair(cli, publish):
    publish("dated", build=TELLS_THE_TIME)
    ran = cli.run("dated==1.0", "--verify", "--strict", "-j", 2)

    (repair,) = ran.record["repairs"]
    assert (repair["kind"], repair["kept"]) == ("reproducibility", True)
    assert repair["recipe"] == {"fixed_clock": True, "jobs": 1}
    assert "fixed-clock = true" in ran.stderr
    epoch = datetime.fromtimestamp(int(ran.record["environment"]["SOURCE_DATE_EPOCH"]), UTC)
    assert f"'{epoch:%F}', '1970-01-02'" in ran.member("day.txt")
    assert cli("verify", ran.record_file).status == 0


def test_a_difference_keeps_the_wheel_and_fails_the_run(cli, publish):
    publish("yearly", build="import time; files['year.txt'] = time.strftime('(c) %Y')")
    ran = cli.run("yearly==1.0", "--verify", "--no-repair")
    assert (ran.folder / ran.record["wheel"]["filename"]).exists()
    assert ran.status == 1
    assert ran.warnings["unreproducible"].endswith("differs in year.txt. Likely cause: clock.")


def test_where_emulation_makes_a_difference_the_emulated_wheel_is_kept(cli, publish):
    publish("fussy", build="files['tools.txt'] = str(os.path.exists('/.hs/bin'))")
    ran = cli.run("fussy==1.0", "--verify", "--strict")
    assert (ran.member("tools.txt"), ran.record["recipe"]) == ("False", {"emulate_all": True})
    assert cli("verify", ran.record_file).status == 0


LINE_TABLE = """
    .syntax unified; .thumb; .file 1 "lines.c"
    count = 0
    .rept 3000
    count = (count + 7) % 61
    .rept count; nop; .endr
    .loc 1 1; .loc 1 3 view -0
    .word 1, 2, 3; .align 2
    .loc 1 2 view -0; nop
    .endr
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other hosts have other tools")
def test_a_line_table_that_the_hosts_assembler_encodes_otherwise_is_repaired(cli, publish):
    build = """
        run('as lines.s -o l.o && gcc -shared l.o -o l.so')
        files['lines/liblines.so'] = open('l.so', 'rb').read()
    """
    publish("lines", build=build, files={"lines.s": LINE_TABLE})
    ran = cli.run("lines==1.0", "--verify", "--strict")
    assert ran.record["recipe"]["emulated_assembler"]
    assert {"as", "cc1"} & {*ran.record["host_speed_tools"]} == {"cc1"}
    assert cli("verify", ran.record_file, "--emulate-all").status == 0


NOW, LATER = 1_800_000_000, 1_840_000_000


@pytest.mark.parametrize(
    ("before", "after", "causes"),
    [
        (f"built = {NOW + 1}.25", f"built = {LATER + 1}.5", ["clock"]),
        ("20270115", "20280422", ["clock"]),
        (gzip.compress(b"x", mtime=NOW), gzip.compress(b"x", mtime=NOW + 9), ["clock"]),
        (b"\0" + struct.pack("<I", NOW), b"\0" + struct.pack("<I", LATER), ["clock"]),
        ("make -j4 all", "make -j3 all", ["job count"]),
        ("4 jobs in 2027", "3 jobs in 2028", ["clock", "job count"]),
        ("a.c b.c\nc.c", "c.c a.c\nb.c", ["order"]),
        ("id = 4f3a9c1e77b2d8", "id = 3c4e00ab19f6d5", ["randomness"]),
        (bytes(range(200)), bytes(range(50, 250)), ["randomness"]),
    ],
)
def test_the_cause_is_told_from_the_bytes(tmp_path, before, after, causes):
    first = Circumstances(make_wheel(tmp_path / "1", "a", "1", {"f": before}), NOW, NOW + 5, {4})
    second = Circumstances(
        make_wheel(tmp_path / "2", "a", "1", {"f": after}), LATER, LATER + 5, {3}
    )
    assert likely_causes(["f"], first, second, Settings()) == causes
