import base64
import json

import httpx

from tests.support.farm import TARGET, listed
from tests.support.keys import make_keys
from tests.support.projects import tiny_sdist


def test_a_farm_with_a_key_signs_what_it_builds_and_what_it_reproduces(
    farm, cli, index, warm_cache, tmp_path
):
    private, public = make_keys(tmp_path)
    farm.environment["BUILDER_CACHE_DIR"] = str(warm_cache)
    farm.run("worker", "--drain", "--sign-key", public, status=2)
    index.add(tiny_sdist(tmp_path, "early", "1"))
    index.add(tiny_sdist(tmp_path, "late", "1"))
    farm.run("add", "early")
    farm.worker("--drain", real=True).finish()
    url = farm.serve()
    assert httpx.get(f"{url}/build/1/record.intoto.jsonl").status_code == 404
    assert "pkg:pypi/early@1" in httpx.get(f"{url}/build/1/sbom.cdx.json").text

    farm.run("add", "late")
    farm.run("verify", "early")
    farm.worker("--drain", "--sign-key", private, real=True).finish()

    signers = {}
    for number in (1, 2, 3):
        record = httpx.get(f"{url}/build/{number}/record.json")
        if record.status_code == 404:  # The rebuild.
            continue
        project = record.json()["package"]
        (file,) = listed(url, project)
        envelope = httpx.get(f"{url}/build/{number}/record.intoto.jsonl")
        wheel = httpx.get(f"{url}/{TARGET}/simple/{project}/{file['url']}")
        (tmp_path / project).mkdir()
        files = {"record.json": record, "record.intoto.jsonl": envelope, file["filename"]: wheel}
        for name, reply in files.items():
            (tmp_path / project / name).write_bytes(reply.content)
        assert cli("verify", f"{project}/record.json", "--key", public, "--no-rebuild").status == 0
        assert 'href="record.intoto.jsonl"' in httpx.get(f"{url}/build/{number}/").text
        claim = json.loads(base64.b64decode(envelope.json()["payload"]))
        signers[project] = claim["predicate"]["runDetails"]["builder"]["id"]
    assert signers == {"early": "urn:builder:farm:rebuild", "late": "urn:builder:farm"}
