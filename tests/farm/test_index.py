"""The index, over real HTTP, with real installers."""

import functools
import hashlib
import http.server
import json
import threading

import httpx
import pytest

from builder.errors import Cause
from builder.farm.store.files import FileKind
from builder.farm.web import simple
from builder.records.model import Source
from builder.records.recipe import Recipe
from tests.support.farm import TARGET, Farm, gauges, install, listed

WHEEL = "demo_app-1.0-py3-none-any.whl"
PROJECT = f"/{TARGET}/simple/demo-app/"


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("index"), verify_share=0) as farm:
        requires = ['Win_Only>=1; os_name == "nt"', 'more; extra == "all"']
        farm.publish("demo-app", "1.0", apt_dependencies=("libjpeg62-turbo",), requires=requires)
        farm.submit("demo-app", "2.0", yanked='<b>"broken"</b>')
        farm.finish("demo-app")
        farm.publish("demo-app", "3.0", cause=Cause.BUILD_ERROR)
        farm.publish("demo-app", "1.0", target="trixie-armv7l", content="# other bytes")
        farm.url = farm.serve()
        yield farm


@pytest.fixture(scope="module")
def get(farm):
    with httpx.Client(base_url=farm.url) as client:
        yield lambda path, **headers: client.get(
            path, headers={name.replace("_", "-"): value for name, value in headers.items()}
        )


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_installers_take_the_newest_release_that_is_not_yanked(farm, tool, tmp_path):
    done = install(tool, f"{farm.url}/{TARGET}/simple/", tmp_path, "Demo_App")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "demo_app.py").read_text() == "VERSION = '1.0'\n"


@pytest.mark.parametrize(("tool", "withdrawn"), [("pip", False), ("uv", False), ("uv", True)])
def test_installers_get_the_last_of_good_bad_and_good_again(farm, tool, withdrawn, tmp_path):
    name = f"wavering_{tool}_{withdrawn:d}"
    project = name.replace("_", "-")
    farm.publish(project, "1", content="# good")
    farm.rebuild(project, content="# bad")
    if withdrawn:
        farm.run("withdraw", project, "--reason", "It crashes.")
    farm.rebuild(project, content="# good")
    if withdrawn:
        assert listed(farm.url, project) == []
        farm.run("restore", project)
    done = install(tool, f"{farm.url}/{TARGET}/simple/", tmp_path, project)
    farm.run("withdraw", project, "--reason", "done")
    assert done.returncode == 0, done.stderr
    assert "# good" in (tmp_path / f"{name}.py").read_text()


def test_json_describes_each_file_truly(get):
    page = get(PROJECT, accept=simple.JSON).json()
    assert (page["meta"], page["versions"]) == ({"api-version": "1.1"}, ["1.0", "2.0"])
    assert [file["yanked"] for file in page["files"]] == [False, '<b>"broken"</b>']
    for file in page["files"]:
        wheel, metadata = get(PROJECT + file["url"]), get(f"{PROJECT}{file['url']}.metadata")
        assert file["hashes"] == {"sha256": hashlib.sha256(wheel.content).hexdigest()}
        assert file["core-metadata"] == {"sha256": hashlib.sha256(metadata.content).hexdigest()}
        assert (file["size"], file["requires-python"]) == (len(wheel.content), ">=3.9")
        assert file["upload-time"].endswith("Z")


def test_html_escapes_what_packages_say(get):
    page = get(PROJECT).text
    assert 'data-requires-python="&gt;=3.9"' in page
    assert 'data-yanked="&lt;b&gt;&quot;broken&quot;&lt;/b&gt;"' in page


def test_each_target_has_its_own_bytes_under_one_name(get):
    assert get(PROJECT + WHEEL).content != get(f"/trixie-armv7l/simple/demo-app/{WHEEL}").content


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("*/*", "text/html"),
        (f"{simple.JSON}, {simple.HTML}; q=0.1, text/html; q=0.01", simple.JSON),
        (f"{simple.JSON};q=0.2, {simple.HTML}", simple.HTML),
        ("application/vnd.pypi.simple.latest+json", simple.JSON),
        (f"text/html, {simple.HTML}, {simple.JSON}", simple.JSON),
        (f"{simple.JSON}, */*", simple.JSON),
        ("text/html;q=0, application/*", simple.HTML),
    ],
)
def test_the_form_is_negotiated(get, accept, expected):
    reply = get(PROJECT, accept=accept)
    assert reply.headers["content-type"].partition(";")[0] == expected
    assert reply.headers["vary"] == "Accept"


def test_accept_may_come_on_several_lines(farm):
    reply = httpx.get(
        farm.url + PROJECT, headers=[("Accept", "image/png"), ("Accept", simple.JSON)]
    )
    assert reply.headers["content-type"] == simple.JSON


@pytest.mark.parametrize("path", [PROJECT, f"{PROJECT}{WHEEL}.metadata", "/build/3/log.txt"])
def test_head_has_the_headers_of_get(farm, get, path):
    head, whole = httpx.head(farm.url + path), get(path)
    assert (head.status_code, head.content) == (200, b"")
    for name in ("content-type", "content-length", "etag"):
        assert head.headers.get(name) == whole.headers.get(name)


def test_a_file_without_requires_python_has_no_such_key(farm):
    farm.publish("bare", "1", files={"bare-1.dist-info/METADATA": "Name: bare\nVersion: 1\n"})
    (file,) = listed(farm.url, "bare")
    farm.run("withdraw", "bare", "--reason", "done")
    assert "requires-python" not in file


@pytest.mark.parametrize("path", [f"/{TARGET}/simple/", PROJECT, PROJECT + WHEEL])
def test_what_a_client_has_is_not_sent_again(get, path):
    etag = get(path).headers["etag"]
    assert get(path, if_none_match=f'"other", W/{etag}').status_code == 304
    assert get(path, if_none_match='"other"').status_code == 200


def test_pages_change_as_soon_as_the_catalogue_does(farm, get):
    root = f"/{TARGET}/simple/"
    etag = get(root).headers["etag"]
    farm.publish("fleeting", "1")
    assert "fleeting" in get(root, if_none_match=etag).text
    farm.run("withdraw", "fleeting==1", "--reason", "It crashes.")
    assert get(root, if_none_match=etag).status_code == 304
    assert listed(farm.url, "fleeting") == []
    gone = get(f"{root}fleeting/fleeting-1-py3-none-any.whl")
    assert (gone.status_code, gone.text) == (410, "This wheel was withdrawn: It crashes.\n")
    assert gone.headers["cache-control"] == "no-store"


@pytest.mark.parametrize("name", ["Demo_App", "demo.app/", "demo-app"])
def test_other_spellings_redirect(farm, name):
    reply = httpx.get(f"{farm.url}/{TARGET}/simple/{name}", follow_redirects=True)
    assert ([r.status_code for r in reply.history], reply.url.path) == ([301], PROJECT)


def test_ranges_and_head(farm, get):
    whole = get(PROJECT + WHEEL).content
    for span, part in (("0-9", whole[:10]), ("-22", whole[-22:]), ("5-99999", whole[5:])):
        reply = get(PROJECT + WHEEL, range=f"bytes={span}")
        assert (reply.status_code, reply.content) == (206, part)
    assert get(PROJECT + WHEEL, range="bytes=99999-").status_code == 416
    assert httpx.head(farm.url + PROJECT + WHEEL).headers["content-length"] == str(len(whole))


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/no-such-target/simple/", 404),
        (f"/{TARGET}/simple/unknown/", 404),
        (f"/{TARGET}/simple/a'%20OR%20''='/", 404),
        (f"/{TARGET}/simple/other/{WHEEL}", 404),
        (f"{PROJECT}..%2F..%2Ffarm.sqlite", 404),
        (f"{PROJECT}a%00.whl", 400),
        (f"{PROJECT}?format=image/png", 406),
        (f"/build/{10**30}/log.txt", 404),
        ("/project/unknown/json", 404),
        ("/jobs?state=broken", 400),
        ("/jobs?target=%00", 400),
        ("/jobs?group=%00", 400),
    ],
)
def test_bad_requests_are_refused(get, path, status):
    assert get(path).status_code == status


def test_the_server_is_read_only_and_on_loopback(farm):
    assert farm.url.startswith("http://127.0.0.1:")
    for method in ("POST", "PUT", "DELETE"):
        assert httpx.request(method, farm.url + PROJECT + WHEEL).status_code == 405


def test_a_damaged_wheel_is_never_served_whole_and_check_finds_it(farm, get):
    farm.publish("rotten", "1")
    (file,) = listed(farm.url, "rotten")
    path = farm.store.address(FileKind.WHEELS, file["hashes"]["sha256"])
    with open(path, "r+b") as stored:
        stored.write(b"XX")
    with pytest.raises(httpx.RemoteProtocolError):
        get(f"/{TARGET}/simple/rotten/{file['filename']}")
    assert f"{path} is damaged" in farm.run("check", "--thorough", status=1)
    farm.run("withdraw", "rotten", "--reason", "damaged")


def test_piwheels_json(farm, get):
    document = get("/project/Demo_App/json").json()
    assert set(document) == {"package", "summary", "pypi_url", "piwheels_url", "releases"}
    assert list(document["releases"]) == ["3.0", "2.0", "1.0"]
    assert document["releases"]["2.0"]["yanked"] is True
    file = document["releases"]["1.0"]["files"][WHEEL]
    assert file["apt_dependencies"] == ["libjpeg62-turbo"]
    assert file["pip_dependencies"] == ["win-only"]
    assert (file["builder_abi"], file["file_abi_tag"], file["platform"]) == ("cp311", "none", "any")
    assert hashlib.sha256(httpx.get(file["file_url"]).content).hexdigest() == file["filehash"]
    trixie = get("/trixie-armv7l/project/demo-app/json").json()
    assert trixie["releases"]["1.0"]["files"][WHEEL]["builder_abi"] == "cp313"


def test_logs_records_health_and_metrics(farm, get):
    assert get("/build/3/log.txt").text == "Building demo-app 3.0\n"
    assert get("/build/3/record.json").json()["failure"]["cause"] == "build-error"
    assert get("/healthz").json() == {"status": "ok"}
    samples = gauges(farm.url)
    assert samples["jobs", "failed", TARGET] == 1
    assert samples["failed_attempts", "build-error"] == samples["failed_jobs", "build-error"] == 1


def test_an_export_serves_pip_and_follows_withdrawals(farm, tmp_path):
    farm.publish("brief", "1")
    farm.run("export", tmp_path / "site")
    root = tmp_path / "site" / TARGET / "simple"
    assert (root / "brief" / "brief-1-py3-none-any.whl.metadata").exists()
    farm.run("withdraw", "brief", "--reason", "mistake")
    farm.run("export", tmp_path / "site")
    assert not (root / "brief").exists()
    assert json.loads((root / "index.json").read_text())["projects"] == [{"name": "demo-app"}]

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{TARGET}/simple/"
        done = install("pip", url, tmp_path / "installed", "demo-app")
        server.shutdown()
    assert "demo-app-1.0" in done.stdout, done.stderr


def test_a_taken_port_is_explained(farm):
    second = farm.start("serve", "--port", farm.url.rpartition(":")[2], real=True)
    second.finish(status=2)
    assert "Address already in use" in second.output


def test_a_long_history_is_paged_and_every_page_offers_what_pip_would_take(farm, get):
    farm.publish("long", "1", "2rc1")
    farm.publish("long", "2rc1", target="trixie-armv7l")
    farm.submit("long", *map(str, range(3, 53)))
    first, second, beyond = (get(f"/project/long/?page={n}").text for n in (1, 2, 3))
    assert [page.count("badge queued") for page in (first, second, beyond)] == [50, 0, 0]
    assert [page.count("badge built") for page in (first, second, beyond)] == [0, 3, 0]
    for page in (first, second):
        assert f"/{TARGET}/simple/long/ long==1<" in page
        assert "/trixie-armv7l/simple/long/ long==2rc1<" in page
    farm.run("withdraw", "long", "--reason", "done")


@pytest.mark.parametrize(
    "fields",
    [
        {"recipe": Recipe(environment={"FEED_TOKEN": "hunter2"})},
        {
            "source": Source(
                filename="a.zip", url="https://a.example/a.zip?k=hunter2", sha256="0" * 64
            )
        },
    ],
)
def test_an_earlier_releases_record_with_a_secret_is_withheld(tmp_path, fields):
    with Farm(tmp_path, verify_share=0) as farm:
        farm.publish("demo", "1", log="Using hunter2\n", revision=0, **fields)
        farm.publish("plain", "1", recipe=Recipe(environment={"CFLAGS": "-O2 -g"}), revision=0)
        url = farm.serve()
        replies = [httpx.get(f"{url}/build/1/{name}") for name in ("", "log.txt", "record.json")]
        assert [reply.status_code for reply in replies] == [200, 403, 403]
        assert not any("hunter2" in reply.text for reply in replies)
        assert "-O2 -g" in httpx.get(f"{url}/build/2/record.json").text
