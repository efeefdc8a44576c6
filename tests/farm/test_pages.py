"""The pages, in Chromium."""

import shutil
from io import BytesIO

import pytest
from playwright.sync_api import expect, sync_playwright

from builder.errors import Cause
from builder.farm.web import logs
from builder.records.model import BuildWarning, Failure, Repair
from builder.records.recipe import Recipe
from tests.support.farm import TARGET, Farm

MARKUP = "<img src=x><script>document.title='run'</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PAGES = ["/", "/search", "/project/pillow/", "/build/1/", "/build/3/", "/queue", "/stats", "/gone"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("pages"), verify_share=1) as farm:
        metadata = f"Name: pillow\nVersion: 10.0\nSummary: Imaging {MARKUP}\n"
        repair = Repair(
            kind="apt", problem="No jpeglib.h.", remedy="Added libjpeg-dev.", recipe=Recipe()
        )
        farm.publish(
            "pillow",
            "10.0",
            files={"pillow-10.0.dist-info/METADATA": metadata},
            apt_dependencies=("libjpeg62-turbo", "zlib1g"),
            repairs=(repair,),
            warnings=(BuildWarning("cpu", MARKUP),),
        )
        farm.finish("pillow", worker="other")
        farm.publish(
            "pillow",
            "11.0",
            cause=Cause.NETWORK,
            failure=Failure(cause=Cause.NETWORK, message=MARKUP, lines=(MARKUP,), hint="Allow it."),
            log="".join(f"line {n} \x1b[31m{MARKUP}\n" for n in range(1, logs.WINDOW + 101)),
        )
        farm.submit("pillow", "9.0", "10.0", target="trixie-aarch64")
        farm.run("skip", "pillow==9.0", "--reason", MARKUP)
        farm.submit("a-" + "very" * 30 + "-long-pillow", "1")
        yield farm.serve()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=site) as context:
        expect.set_options(timeout=60_000)
        yield context.new_page()


def test_from_a_search_to_the_install_lines_and_the_build(page, site):
    page.goto("/")
    page.get_by_role("searchbox").fill("PILL")
    page.keyboard.press("Enter")
    expect(page.locator(".results a")).to_have_count(2)
    page.locator(".results a").first.click()

    expect(page.locator(".command")).to_have_text(
        [
            "sudo apt install libjpeg62-turbo zlib1g",
            f"pip install --extra-index-url {site}/{TARGET}/simple/ pillow==10.0",
        ]
    )
    expect(page.locator(".grid thead th")).to_have_text(["Version", TARGET, "trixie-aarch64"])
    expect(page.locator(".grid .badge")).to_have_text(["failed", "reproduced", "queued", "skipped"])

    page.get_by_role("link", name="reproduced").click()
    expect(page.locator("dl")).to_contain_text("other made the same bytes")
    expect(page.locator("dl")).to_contain_text("Added libjpeg-dev.")


def test_a_long_log_opens_at_its_end_and_every_line_has_an_address(page):
    page.goto("/build/3/")
    expect(page.locator(".failure h2")).to_have_text("Cause: network")
    expect(page.locator(".log div").last).to_contain_text(f"line {logs.WINDOW + 100} ")
    page.locator("#log + .pager a").first.click()
    page.locator("#L1500 a").click()
    page.reload()
    expect(page.locator(":target code")).to_have_text(f"line 1500 {MARKUP}")
    expect(page.locator(":target")).to_be_in_viewport()


def test_the_queue_and_the_charts(page):
    page.goto("/queue")
    expect(page.locator(".rows tbody tr")).to_have_count(2)
    expect(page.locator("main")).to_contain_text("No worker is running")
    page.goto("/stats?span=month")
    expect(page.get_by_role("img", name="1 built and 1 failed")).to_be_visible()
    expect(page.locator(".figures")).to_contain_text("50%")
    expect(page.locator(".causes span")).to_have_text(["network"])


def test_every_page_fits_a_phone_and_shows_markup_as_text(page):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in [*PAGES, f"/search?q={MARKUP}"]:
        reply = page.goto(path)
        assert reply.status == (404 if path == "/gone" else 200)
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert page.locator("main img, script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_one_endless_line_is_cut_and_keeps_the_numbering():
    lines, more = logs.read_window(BytesIO(b"x" * 5_000_000 + b"\nerror: \xff\r\n"), None)
    assert [(line.number, line.is_error) for line in lines] == [(1, False), (2, True)]
    assert lines[0].text.endswith("x [...]")
    assert (len(lines[0].text) < 5000, more) == (True, False)
