"""The pages, in Chromium: from PostgreSQL and a bucket, behind a proxy with a path prefix."""

import re
import shlex
from io import BytesIO

import httpx
import pytest
from playwright.sync_api import expect

from builder.errors import Cause
from builder.farm.web import logs
from builder.farm.web.search import parse_query
from builder.records.model import BuildWarning, Failure, Repair
from builder.records.recipe import Recipe
from tests.support.farm import TARGET, Farm, Proxy, gauges, install

MARKUP = "<img src=x><script>document.title='run'</script>"
LONG = "It breaks " + "in many ways, " * 12 + "the last of which is this."
OTHER, ARMV6 = "trixie-aarch64", "bookworm-armv6l"


def fail(farm, project, *versions, message, cause=Cause.MISSING_SYSTEM_PACKAGE, **options):
    failure = Failure(cause=cause, message=message)
    farm.publish(project, *versions, cause=cause, failure=failure, **options)


def fill(farm):
    metadata = f"Name: pillow\nVersion: 10.0\nSummary: Imaging {MARKUP}\n"
    repair = Repair(
        kind="apt", problem="No jpeglib.h.", remedy="Added libjpeg-dev.", recipe=Recipe()
    )
    pillow = {
        "files": {"pillow-10.0.dist-info/METADATA": metadata},
        "apt_dependencies": ("libjpeg62-turbo", "zlib1g"),
        "repairs": (repair,),
        "warnings": (BuildWarning("cpu", MARKUP),),
    }
    farm.publish("pillow", "10.0", **pillow)  # build 1
    for _ in range(2):
        farm.run("verify", "pillow")
        farm.finish("pillow", worker="other")
    farm.rebuild("pillow", **pillow)  # build 4
    lines = [f"line {n} \x1b[31m{MARKUP}" for n in range(1, logs.WINDOW + 101)]
    lines[40] = "  a.c:1: error: no route"
    failure = Failure(
        cause=Cause.NETWORK, message=MARKUP, lines=tuple(lines[39:42]), hint="Allow it."
    )
    farm.publish("pillow", "11.0", cause=Cause.NETWORK, failure=failure, log="\n".join(lines))  # 5
    farm.submit("pillow", "8.0", yanked=LONG)
    farm.finish("pillow")  # build 6
    farm.publish("pillow", "7.0")  # build 7
    farm.run("withdraw", "pillow==7.0", "--reason", LONG)
    farm.publish("fragile", "1")  # build 8
    farm.plan("fragile", "build-error")
    farm.run("verify", "fragile")
    farm.finish("fragile")
    farm.publish("pillow", "10.0", target=OTHER, apt_dependencies=("libtiff6",))
    farm.submit("pillow", "9.0", target=OTHER)
    farm.run("skip", "pillow==9.0", "--reason", MARKUP)
    requires = ["Pillow<11", 'fragile; os_name == "nt"', 'fragile; extra == "all"']
    farm.publish("gallery", "1.0", requires=requires, apt_dependencies=("libexif12",))
    fail(farm, "scanner", "1", "2", message="The header sane.h is missing.")
    fail(farm, "scanner", "1", message="The header sane.h is missing.", target=OTHER)
    fail(farm, "printer", "1", message=LONG)
    farm.publish("spidev", "1", target=ARMV6, aliases=("spidev-1-py2-none-any.whl",))
    farm.submit("a-" + "very" * 30 + "-long-pillow", *map(str, range(1, 54)))


@pytest.fixture(scope="module")
def farm(tmp_path_factory, postgres, s3):
    settings = postgres.new_database() | s3.new_store()
    with Farm(tmp_path_factory.mktemp("pages"), verify_share=0, **settings) as farm:
        fill(farm)
        yield farm


@pytest.fixture(scope="module")
def site(farm):
    with Proxy("/arm/wheels") as proxy:
        proxy.upstream = farm.serve(BUILDER_FARM_PUBLIC_URL=proxy.url)
        yield proxy.url
        assert proxy.refused == []


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=f"{site}/") as context:
        expect.set_options(timeout=60_000)
        yield context.new_page()


def search(page, text):
    page.goto("./")
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def rows_of_every_page(page):
    found = page.locator(".rows tbody tr").all_inner_texts()
    while (onward := page.get_by_role("link", name="Next", exact=True)).count():
        with page.expect_navigation():
            onward.click()
        found += page.locator(".rows tbody tr").all_inner_texts()
    return found


def test_from_a_misspelt_name_to_an_install_that_works(page, site, tmp_path):
    search(page, "Galery")
    page.get_by_role("link", name="gallery").click()
    expect(page.locator("details[open]")).to_contain_text("32-bit Raspberry Pi OS or Debian 12")
    expect(page.locator("details[open] .notice")).to_contain_text("resolved yet: fragile, pillow")
    *preparation, pip = page.locator("details[open] .command").inner_text().splitlines()
    assert preparation == [
        "sudo apt update",
        "sudo apt install -y python3-venv libexif12",
        "python3 -m venv venv",
    ]
    program, verb, *arguments = shlex.split(pip)
    assert (program, verb) == ("venv/bin/pip", "install")
    done = install("pip", tmp_path.as_uri(), tmp_path / "site", *arguments)
    assert "installed gallery-1.0" in done.stdout, done.stderr


def test_a_project_on_several_targets(page, site):
    search(page, "PILL")
    expect(page.locator(".results a")).to_have_count(2)
    page.locator(".results a").first.click()
    expect(page.locator(".grid thead th")).to_have_text(["Version", TARGET, OTHER])
    expect(page.locator(".grid .badge")).to_have_text(
        ["failed", "reproduced", "built", "skipped", "built", "withdrawn"]
    )
    expect(page.locator(".grid").get_by_text(LONG)).to_have_count(2)
    expect(page.locator("details[open] .warnings")).to_contain_text(f"cpu {MARKUP}")
    page.locator("summary", has_text=OTHER).click()
    expect(page.locator("details[open] .command")).to_contain_text("python3-venv libtiff6\n")
    expect(page.locator("details[open] .command")).to_contain_text(f"{site}/{OTHER}/simple/")

    page.get_by_role("link", name="Which target is mine?").click()
    expect(page.locator(f"#{OTHER} dd")).to_contain_text(["trixie arm64", "64-bit", "Pi 3", "3.13"])
    expect(page.locator(f"#{ARMV6}")).to_contain_text(f"Zero 2 W, take {TARGET}")


def test_a_pasted_requirement_leads_to_its_release_or_says_what_to_do(page):
    search(page, "Pillow==8.0")
    expect(page.locator("details[open] .command")).to_contain_text("/simple/pillow/ pillow==8.0")
    expect(page.locator(".grid tbody th")).to_contain_text(["yanked"])
    search(page, "Pillow>=11")
    expect(page.locator(".missing pre")).to_have_text(
        f"builder farm retry pillow==11.0 --target {TARGET}"
    )
    search(page, "Pillow>=12")
    expect(page.locator(".missing pre").first).to_have_text("builder farm add --deps 'pillow>=12'")
    for release, advice in (("7.0", "farm restore pillow==7.0"), ("9.0", "farm retry pillow==9.0")):
        search(page, f"pillow=={release}")
        expect(page.locator(".missing")).to_contain_text(advice)
    search(page, "very-long")
    page.locator(".results a").click()
    expect(page.locator(".missing")).to_contain_text("It waits for a worker")
    for text, project in (("python3-spidev", "spidev"), ("fraig", "fragile")):
        search(page, text)
        expect(page.locator(".results a")).to_have_text([project])
    search(page, "Unheard_Of==1.0")
    expect(page.locator(".missing .command").first).to_have_text(
        "builder farm add --deps unheard-of==1.0"
    )
    assert page.goto("project/pilow/").status == 404
    expect(page.locator(".results a")).to_have_text(["pillow"])


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ("RPi.GPIO", ""),
        ("rpi gpio", ""),
        ("rpi.gpio 0.7.1", "==0.7.1"),
        ("rpi.gpio == 0.7.1", "==0.7.1"),
        ("rpi.gpio=0.7.1", "==0.7.1"),
        ("rpi.gpio==nonsense", ""),
        ("rpi.gpio[all] (>=0.7) ; os_name == 'posix'", ">=0.7"),
        ("rpi.gpio==0.7.1 --hash=sha256:00", "==0.7.1"),
        ("$ python3 -m pip install 'RPi.GPIO<1'", "<1"),
        ("rpi.gpio 0.7", "==0.7.*"),
        ("sudo pip3 install -U --user -i https://x.example/simple --pre rpi.gpio other", ""),
        ('uv pip install --no-binary :all: --timeout=5 "RPi.GPIO >= 0.7" -q', ">=0.7"),
        ("https://index.example/project/RPi.GPIO/", ""),
        ("index.example/project/RPi.GPIO/0.7.1/#files", "==0.7.1"),
        ("https://index.example/simple/rpi-gpio", ""),
        ("https://git.example/someone/RPi.GPIO.git", ""),
        ("RPi.GPIO-0.7.1.tar.gz", "==0.7.1"),
        ("https://files.example/RPi.GPIO-0.7.1-cp311-cp311-linux_armv7l.whl", "==0.7.1"),
    ],
)
def test_what_people_paste_is_understood(text, versions):
    assert parse_query(text) == ("rpi-gpio", versions)


def test_a_build_page_tells_what_became_of_its_wheel(page):
    for build in (1, 4):
        page.goto(f"build/{build}/")
        expect(page.locator(".file > a")).to_have_text("pillow-10.0-py3-none-any.whl")
        expect(page.locator("dl")).to_contain_text("other made the same bytes")
        expect(page.locator("dl")).to_contain_text("Added libjpeg-dev.")
    page.goto("build/6/")
    expect(page.locator(".notice")).to_contain_text(f"This release is yanked: {LONG}")
    page.goto("build/7/")
    expect(page.locator(".notice")).to_have_text(f"This wheel is withdrawn: {LONG}")
    expect(page.locator(".command")).to_have_count(0)
    page.goto("build/8/")
    expect(page.locator(".lead .badge")).to_have_text(["built", "rebuild failed"])
    expect(page.locator("dl")).to_contain_text("build-error: The rebuild did not go well.")


def test_from_a_count_to_the_failing_line_of_a_long_log(page):
    page.goto("queue")
    page.get_by_role("link", name="builds failed").click()
    page.get_by_label("Cause").select_option("network")
    page.get_by_role("button", name="Filter").click()
    page.get_by_role("link", name="all", exact=True).click()
    expect(page.locator(".rows tbody tr")).to_have_count(1)
    page.get_by_role("link", name="pillow 11.0").click()
    expect(page.locator(".failure h2")).to_have_text("Cause: network")
    expect(page.locator(".log div").last).to_contain_text(f"line {logs.WINDOW + 100} ")
    page.get_by_role("link", name="failing line").click()
    expect(page.locator(":target code")).to_have_text("a.c:1: error: no route")
    expect(page.locator(":target")).to_be_in_viewport()

    page.locator("#L500 a").click()
    page.reload()
    expect(page.locator(":target code")).to_have_text(f"line 500 {MARKUP}")
    expect(page.locator(":target")).to_be_in_viewport()

    page.get_by_role("link", name="To the end").click()
    expect(page.locator(f"#L{logs.WINDOW + 100}")).to_be_in_viewport()
    page.get_by_role("link", name="Skip these lines").focus()
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("Back to the top of these lines")


def test_every_count_links_to_a_list_of_that_length(page, farm, site):
    counts = {}
    for path in ("./", "queue", "stats?span=month", "jobs?state=failed", f"jobs?target={OTHER}"):
        page.goto(path)
        links = ".figures a, summary a, .causes a, .tabs a:has(b), .groups .size"
        for text, link in page.locator(links).evaluate_all(
            "all => all.map(a => [a.textContent, a.href])"
        ):
            count = int(re.search(r"\d+", text)[0])
            assert counts.setdefault(link.removeprefix(f"{site}/jobs"), count) == count
    for query, count in counts.items():
        page.goto(f"jobs{query}")
        assert len(rows_of_every_page(page)) == count, query

    status, metrics = farm.status(), gauges(site)
    for query, told, measured, expected in (
        ("?wheel=listed", status["files"], metrics["files",], 6),
        ("?wheel=warned", status["warned"], metrics["warned_files",], 1),
        (
            "?wheel=reproduced",
            status["verifications"]["reproduced"],
            metrics["verifications", "reproduced"],
            1,
        ),
        ("?wheel=failed", status["failed_rebuilds"], metrics["failed_rebuilds",], 1),
        ("?state=queued", status["jobs"]["queued"], metrics["jobs", "queued", TARGET], 53),
        (
            "?span=month&cause=network",
            status["causes"]["network"],
            metrics["failed_attempts", "network"],
            1,
        ),
    ):
        assert (counts[query], told, measured) == (expected,) * 3, query
    assert "build-error" not in status["causes"]


def test_the_queue_goes_on_past_fifty(page):
    page.goto("queue")
    expect(page.locator("main")).to_contain_text("No worker is running")
    headings = page.locator(".rows th").evaluate_all("all => all.map(th => th.offsetHeight)")
    assert max(headings) < 50
    assert [row.split()[1] for row in rows_of_every_page(page)] == [str(n) for n in range(1, 54)]


def test_the_charts(page):
    page.goto("stats?span=month")
    expect(page.get_by_role("img", name="8 built and 5 failed")).to_be_visible()
    expect(page.locator(".figures").first).to_contain_text("62%")
    expect(page.locator(".causes span")).to_have_text(["missing-system-package", "network"])


def test_every_page_fits_a_phone_and_shows_markup_as_text(page):
    page.set_viewport_size({"width": 360, "height": 740})
    paths = "./ search targets project/pillow/ build/1/ build/5/ build/6/ queue stats gone jobs"
    paths += " jobs?state=failed jobs?wheel=listed jobs?span=day search?q=pilow"
    for path in [*paths.split(), f"search?q={MARKUP}", f"project/pillow/?version===={MARKUP}"]:
        reply = page.goto(path)
        assert reply.status == (404 if path == "gone" else 200)
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert page.locator("main img, script").count() == 0, path
        for size in ("100%", "200%"):
            page.evaluate(f"document.documentElement.style.fontSize = '{size}'")
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, (path, size)


@pytest.mark.parametrize(
    "path",
    [
        "jobs/?state=failed",
        "build/2",
        "project/Pillow",
        f"{TARGET}/project/pillow/json/",
        f"{TARGET}/simple",
    ],
)
def test_redirects_keep_the_prefix(site, path):
    reply = httpx.get(f"{site}/{path}", follow_redirects=True)
    assert (reply.status_code, bool(reply.history)) == (200, True)


def test_the_largest_group_of_failures_comes_first_and_its_command_retries_it(page, farm):
    page.goto("jobs?state=failed")
    expect(page.locator(".groups .size")).to_have_text(["3 jobs", "1 job", "1 job"])
    expect(page.locator(".groups p")).to_have_text(["The header sane.h is missing.", MARKUP, LONG])
    command = page.locator(".groups .command").first.inner_text()
    assert command in farm.run("status")
    page.get_by_label("Target").select_option(TARGET)
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".groups .size").first).to_have_text("2 jobs")

    said = farm.run(*shlex.split(page.locator(".groups .command").first.inner_text())[2:])
    assert said.splitlines() == [f"queued    scanner {n} for {TARGET}" for n in "12"]


def test_one_endless_line_is_cut_and_keeps_the_numbering():
    lines, more = logs.read_window(BytesIO(b"x" * 5_000_000 + b"\nerror: \xff\r\n"), None)
    assert [(line.number, line.is_error) for line in lines] == [(1, False), (2, True)]
    assert lines[0].text.endswith("x [...]")
    assert (len(lines[0].text) < 5000, more) == (True, False)
