"""Mistyped and rival places, met by a whole run."""

from tests.support.dists import make_wheel
from tests.support.index import LoopbackIndex


def test_a_build_requirement_is_not_taken_from_a_stranger(cli, publish, index, tmp_path):
    index.add(make_wheel(tmp_path / "theirs", "acme", "99", {"acme.py": "WHO = 'them'"}))
    ours = make_wheel(tmp_path / "ours", "acme", "1.0", {"acme.py": "WHO = 'us'"})
    publish("user", build_requires=["acme"], build="import acme; files['who'] = acme.WHO")

    mistyped = cli.run("user==1.0", "-f", "oursx")
    assert mistyped.status == 2 and "oursx does not exist" in mistyped.stderr
    with LoopbackIndex() as private:
        private.add(ours)
        refused = cli.run("user==1.0", "--extra-index-url", private.url)
    assert refused.status == 1 and "--package-index acme=" in refused.stderr
    assert cli.run("user==1.0", "-f", "ours").member("who") == "us"
