"""The pages in Chromium, which must be on PATH."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from tests.results.outputs import CONTROLS, DOCUMENTS, HOSTILE, HOSTILE_DOCUMENTS, write_output

# Without these Chromium calls its makers at every start.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CONTRAST = """element => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3)
        .map((c, i) => ((c / 255 + 0.055) / 1.055) ** 2.4 * [0.2126, 0.7152, 0.0722][i])
        .reduce((a, b) => a + b) + 0.05;
    const style = getComputedStyle(element);
    const ratio = light(style.color) / light(style.backgroundColor);
    return Math.max(ratio, 1 / ratio);
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Install chromium."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def requests():
    return []


@pytest.fixture
def visit(browser, requests, tmp_path):
    """Opens `tmp_path/page.html` from a server that notes all it is asked for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    def open_page(**options):
        page = browser.new_page(**options)
        # The browser logs whatever the policy had to block.
        page.on("console", lambda message: requests.append(message.text))
        page.goto(f"http://127.0.0.1:{server.server_port}/page.html", wait_until="networkidle")
        return page

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield open_page
        server.shutdown()


@pytest.fixture
def report(cli, tmp_path):
    out = write_output(tmp_path / "out", DOCUMENTS + HOSTILE_DOCUMENTS, name=HOSTILE)
    assert cli("report", out, "-o", tmp_path / "page.html").code == 0


def assert_inert(page, requests):
    assert page.locator("script, img, link[rel=stylesheet], [onmouseover]").count() == 0
    assert page.title() != "taken"
    assert '<script>document.title="taken"</script>' in page.inner_text("body")
    assert not CONTROLS.search(page.content())
    assert requests == ["/page.html"]


def test_the_type_filter(report, visit):
    page = visit()
    parts = ["#samples article", "#types tr.filtered", "#least-confident tr.filtered", ".charts"]
    for choice, counts in [
        ("PER", [1, 1, 2, 1]),
        ("LOC", [3, 1, 3, 1]),
        ("All types", [4, 3, 6, 1]),
    ]:
        page.locator("nav").get_by_text(choice).click()
        assert [page.locator(f"{part}:visible").count() for part in parts] == counts


def test_hostile_text_stays_text_and_nothing_is_requested(report, visit, requests):
    assert_inert(visit(), requests)


def test_the_policy_would_stop_markup_that_got_through(report, visit, requests, tmp_path):
    with (tmp_path / "page.html").open("a", encoding="utf-8") as page:
        page.write(HOSTILE)
    assert visit().title() != "taken"
    assert [each for each in requests if each.startswith("/")] == ["/page.html"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_readable_on_a_narrow_screen(report, visit, scheme):
    page = visit(color_scheme=scheme, viewport={"width": 400, "height": 800})
    assert min(each.evaluate(CONTRAST) for each in page.locator("body, mark, .tag").all()) > 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    arabic = page.locator("#samples .text", has_text="القاهرة")
    assert arabic.evaluate("element => getComputedStyle(element).direction") == "rtl"


def test_the_evaluation_page(cli, tiny_model, visit, requests, tmp_path):
    label = '<script>document.title="taken"</script>'
    spans = [[0, 3, "PER"], [4, 4 + len(HOSTILE), label]]
    gold = tmp_path / "gold.jsonl"
    gold.write_text(json.dumps({"text": f"Ada {HOSTILE}", "label": spans}))
    assert cli("evaluate", gold, "--model", tiny_model(), "-o", tmp_path / "page.html").code == 0
    page = visit()
    assert_inert(page, requests)
    page.locator("nav").get_by_text("PER").click()
    assert page.locator("#types tr.filtered:visible").count() == 1
