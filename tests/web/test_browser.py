"""The pages in real Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from purgatorio.admin.tokens import Tokens
from purgatorio.git.directory import DataDirectory
from tests.server.private.conftest import PrivateServer
from tests.support.events import Author
from tests.web.conftest import MARKUP, SPELLED_OUT, landing_after_a_fetch
from tests.web.project import PERSIAN

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# The WCAG contrast of the least readable text against its nearest opaque background.
LEAST_CONTRAST = """() => {
  const channels = color => color.match(/[\\d.]+/g).map(Number);
  const luminance = color => channels(color).slice(0, 3)
    .map(c => c / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = element => {
    const color = getComputedStyle(element).backgroundColor;
    return channels(color).length == 3 ? color : behind(element.parentElement);
  };
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter(element => [...element.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
    .map(element => luminance(getComputedStyle(element).color) / luminance(behind(element)))
    .map(ratio => Math.max(ratio, 1 / ratio)));
}"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=site.server.url) as context:
        yield context.new_page()


def test_every_page_is_self_contained_readable_and_fits_a_phone(page, site):
    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: "404" in message.text or complaints.append(message.text))
    below = ("tree/main/src/sky.py", "tree/main/hostile.md", f"pulls/{site.talk.request.id}")
    paths = ["/", "/nothing", *vars(site.paths).values()]
    paths += [f"{site.paths.served}/{rest}" for rest in (*below, "issues", "releases")]
    for path in paths:
        page.goto(path)
        backgrounds = set()
        for scheme, width in (("light", 1200), ("dark", 320)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
            assert page.evaluate(LEAST_CONTRAST) >= 4.5, (path, scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
        assert page.title().endswith("Test <Git>"), "a script has run"
    besides = set(requested) - {site.server.url + path for path in paths}
    assert all(re.match(f"{site.server.url}/npub[^/]+/[^/]+/raw/", url) for url in besides)
    assert complaints == []


def test_a_gauge_is_filled_as_far_as_its_figures_say(page, site):
    landing_after_a_fetch(site)
    page.goto("/")
    gauge = page.locator(".gauge", has_text="Last minute")
    used, limit = map(int, gauge.locator(".figure").inner_text().split("/"))
    fill, track = (gauge.locator(part).bounding_box()["width"] for part in ("rect", "svg"))
    assert fill / track == pytest.approx(used / limit, rel=0.1)


def test_without_scripts_a_visitor_goes_from_a_search_to_a_line_of_code(browser, site):
    with browser.new_context(base_url=site.server.url, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto("/")
        page.get_by_role("searchbox").fill("charts")
        page.keyboard.press("Enter")
        page.wait_for_url("/?q=charts")
        page.get_by_role("link", name="Astrolabe").click()
        page.wait_for_url(site.paths.served)
        assert "Ada <b> Owner" in page.locator("#maintainers").inner_text()
        assert page.get_by_alt_text("A chart").evaluate("image => image.naturalWidth") == 7
        assert page.get_by_role("button", name="Copy").count() == 0
        page.get_by_role("link", name="the sky").click()
        assert "def brightest" in page.locator(":target").inner_text()


def test_a_command_is_copied_by_keyboard(page, site):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(site.paths.served)
    page.get_by_role("group", name="With git alone").get_by_role("button").press("Enter")
    page.get_by_text("Copied").wait_for()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == f"git clone {site.server.url}{site.paths.served}"


def test_an_svg_that_is_opened_by_itself_runs_nothing(page, site):
    page.goto(f"{site.paths.served}/raw/main/docs/chart.svg")
    assert page.locator("svg").get_attribute("width") == "7"


def test_right_to_left_text_is_kept_and_reorders_nothing_around_it(page, site):
    page.goto(f"{site.paths.served}/issues")
    row = page.get_by_role("listitem").filter(has_text=PERSIAN)
    title, label = (row.locator("bdi").nth(n).bounding_box()["x"] for n in (0, 1))
    assert title < label
    row.get_by_role("link", name=PERSIAN).click()
    expect(page.get_by_text("run()")).to_have_css("direction", "ltr")


def test_a_command_is_shown_whole_and_in_its_order(page, site):
    page.goto(site.paths.served)
    for box in page.locator(".command code:visible").all():
        assert box.evaluate("box => box.scrollWidth <= box.clientWidth")
    page.get_by_text("git push --force").evaluate("box => box.style.whiteSpace = 'pre'")
    first, second = (page.locator("#held .command bdi").nth(n).bounding_box() for n in (0, 1))
    assert first["x"] < second["x"]


def test_an_image_keeps_its_proportions_and_follows_the_theme(page, site):
    page.set_viewport_size({"width": 320, "height": 700})
    for scheme, name in (("light", "chart.svg"), ("dark", "dark.svg")):
        page.emulate_media(color_scheme=scheme)
        page.goto(f"{site.paths.served}/tree/main/docs/picture.md")
        image = page.get_by_alt_text("Square")
        image.evaluate("image => image.decode()")
        assert image.evaluate("image => image.currentSrc").endswith(name)
        assert image.bounding_box()["width"] == image.bounding_box()["height"] < 320


def test_a_range_of_lines_in_the_address_is_marked(page, site):
    page.goto(f"{site.paths.served}/tree/main/src/sky.py#L2-L3")
    expect(page.locator(".marked")).to_have_count(2)


def test_a_token_takes_a_browser_from_the_front_page_to_a_file(browser, tmp_path, work):
    with PrivateServer(tmp_path / "data", owner := Author()) as server:
        server.host_repository(owner, "secret", work)
        secret = Tokens(DataDirectory(server.data)).add("browser")
        with browser.new_context(http_credentials={"username": "", "password": secret}) as context:
            page = context.new_page()
            page.goto(server.url)
            for name in ("Sign in with a token", "secret", "README"):
                page.get_by_role("link", name=name).first.click()
            expect(page.locator("#L1")).to_contain_text("Hello")


def test_markup_stays_text_and_the_policy_would_stop_a_script_anyway(page, site):
    page.goto(site.paths.odd)
    assert page.locator(".project h1").inner_text() == MARKUP + SPELLED_OUT
    assert page.title() == f"\u2068{MARKUP}{SPELLED_OUT}\u2069 · Test <Git>"
    assert page.locator(".project :is(img, b, i)").count() == 0
    ran = page.evaluate("""() => {
      const script = document.createElement("script");
      script.textContent = "window.ran = true";
      document.body.append(script);
      return window.ran === true;
    }""")
    assert not ran
