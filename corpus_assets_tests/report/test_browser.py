"""The page in Chromium, on a phone and on a laptop, in light and dark. Screenshots go to the test's folder."""

import re
import shutil

import pytest

from corpus_assets_tests.project import Project, documents
from corpus_assets_tests.report.pages import after, curated_project

pytestmark = pytest.mark.browser
LONG_NAME = "common_crawl_" * 7
SCREENS = {390: 844, 1280: 800}
OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]
# Every stretch of visible text, with its size on the screen and its contrast with what lies behind it.
TEXTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = colours => {
    for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(value => ((value / 255 + .055) / 1.055) ** 2.4);
    return .2126 * r + .7152 * g + .0722 * b;
  };
  const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, element = node.parentElement, style = getComputedStyle(element);
    if (!node.data.trim() || !element.checkVisibility() || element.closest("svg:not([role])")) continue;
    const range = document.createRange();
    range.selectNode(node);
    const box = range.getBoundingClientRect(), behind = [], isDrawn = element instanceof SVGElement;
    if (!box.width) continue;
    for (let at = element; at; at = at.parentElement) behind.unshift(getComputedStyle(at).backgroundColor);
    const [dark, light] = [luminance(behind), luminance([isDrawn ? style.fill : style.color])].sort((a, b) => a - b);
    found.push({
      text: node.data.trim(), width: box.width, right: isDrawn ? 0 : box.right,
      isClipped: !!element.closest("blockquote") || style.textOverflow == "ellipsis",
      size: parseFloat(style.fontSize) * (isDrawn ? element.getScreenCTM().a : 1),
      contrast: (light + .05) / (dark + .05),
    });
  }
  return found;
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "Install Chromium, so that `chromium` is on PATH."
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """After a second build; and after a verification, with a long name, one asset damaged and another unbuildable."""
    sound = curated_project(Project(tmp_path_factory.mktemp("sound")))
    after(sound)
    sound.jsonl("raw/books.jsonl", [{"text": text, "score": 10} for text in documents(70, 1, 60)])
    after(sound)
    failed = curated_project(Project(tmp_path_factory.mktemp("failed")), LONG_NAME)
    failed.edit("more", kind="source", files=failed.write(f"{'folder' * 30}.jsonl", '{"text": "a"}\n{broken\n').name)
    after(failed)
    (failed.output / "clean/rows.parquet").write_bytes(b"PAR1")
    after(failed, "verify")
    return {"sound": sound.output / "report.html", "failed": failed.output / "report.html"}


@pytest.fixture(params=[(width, scheme) for width in SCREENS for scheme in ("light", "dark")], ids=str)
def visit(request, browser, pages, tmp_path):
    width, scheme = request.param
    page = browser.new_page(viewport={"width": width, "height": SCREENS[width]}, color_scheme=scheme)
    requests = []
    page.on("request", lambda sent: requests.append(sent.url))

    def go(name):
        page.goto(pages[name].as_uri())
        page.screenshot(path=tmp_path / f"{name}-{width}-{scheme}.png")
        assert requests == [pages[name].as_uri()]
        red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
        assert (red < 128) == (scheme == "dark")
        return page

    yield go
    page.close()


def is_on_first_screen(page, locator):
    box = locator.first.bounding_box()
    return box["y"] + box["height"] <= page.viewport_size["height"]


def test_the_first_screen_answers_four_questions(visit):
    page = visit("sound")
    assert page.inner_text("h1") == "Safe to train on, with 1 warning"  # that the tokenizer was not retrained
    product = page.locator(".product")
    for part in (".total", ".mix", ".flow", "p:has-text('tokens of books')"):
        assert is_on_first_screen(page, product.locator(part)), part
    assert sorted(product.locator(".mix .name").all_inner_texts()) == ["books", "web"]
    widths = [bar.bounding_box()["width"] for bar in product.locator(".flow .bar .dropped").all()]
    assert len(widths) == 4
    assert min(widths) >= 2


def test_the_culprits_lead_and_the_others_wait(visit):
    page = visit("failed")
    assert page.inner_text("h1") == "clean, more failed"
    assert page.locator(".alert h2").all_inner_texts() == ["clean failed", "more failed"]
    assert is_on_first_screen(page, page.locator(".alert h2"))
    assert page.locator("#all-assets .badge.failed").count() == 2
    assert page.locator("#all-assets .badge.blocked").all_inner_texts() == ["waiting", "waiting"]
    assert "Do not train" not in page.inner_text("#shards")
    page.click(".alert a[href='#shards']")
    assert "Waits for clean, which failed." in page.inner_text(":target")


def test_pairs_stand_side_by_side_where_there_is_room(visit):
    page = visit("sound")
    row, match = (each.bounding_box() for each in page.locator("#clean .example").first.locator("blockquote").all())
    assert (row["y"] == match["y"]) == (page.viewport_size["width"] > 390)
    assert min(row["width"], match["width"]) > 300
    assert "longest day" in page.inner_text("#clean mark").lower()


@pytest.mark.parametrize("name", ["sound", "failed"])
def test_all_text_can_be_read(visit, name):
    page = visit(name)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    texts, width = page.evaluate(TEXTS), page.viewport_size["width"]
    assert len(texts) > 500
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert [each for each in texts if each["right"] > width and not each["isClipped"]] == []
    assert [each for each in texts if each["size"] < 10 or each["contrast"] < 4.5] == []
    assert [each for each in texts if len(each["text"]) > 60 and each["width"] < 120] == []
    ours = " ".join(each["text"] for each in texts if not each["isClipped"])
    assert "`" not in ours
    assert re.findall(r"(?<![\d,.])1 (?:files|rows|assets|tokens|bytes)\b", ours) == []
