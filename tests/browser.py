"""A page in headless Chromium, which must raise no error and make no request."""

import shutil
from contextlib import contextmanager

# What is wrong with the layout of the view that is shown.
LAYOUT_FAULTS = """() => {
  const faults = [], boxes = [];
  if (document.documentElement.scrollWidth > innerWidth) faults.push("it scrolls sideways");
  for (const control of document.querySelectorAll("input, button, .scroll")) {
    const { width, height } = control.getBoundingClientRect();
    const least = control.matches("button") ? 20 : 100;
    if (control.checkVisibility() && (width < least || height < 14)) {
      faults.push(`${control.outerHTML.slice(0, 60)} is ${width} by ${height}`);
    }
  }
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    const parent = text.parentElement;
    // Lines of code cannot collide, and rows scroll beneath a table's head on purpose.
    if (parent.closest(".listing, thead")) continue;
    if (!text.data.trim() || !parent.checkVisibility()) continue;
    const range = new Range();
    range.selectNode(text);
    for (let { left, right, top, bottom } of range.getClientRects()) {
      for (let around = parent; around !== document.body; around = around.parentElement) {
        if (getComputedStyle(around).overflow === "visible") continue;
        const clip = around.getBoundingClientRect();
        [left, right] = [Math.max(left, clip.left), Math.min(right, clip.right)];
        [top, bottom] = [Math.max(top, clip.top), Math.min(bottom, clip.bottom)];
      }
      const under = boxes.find((box) => box.text !== text
        && Math.min(right, box.right) - Math.max(left, box.left) > 2
        && Math.min(bottom, box.bottom) - Math.max(top, box.top) > 4);
      if (under) faults.push(`"${text.data}" is printed over "${under.text.data}"`);
      if (left < right && top < bottom) boxes.push({ left, right, top, bottom, text });
    }
  }
  return faults;
}"""


@contextmanager
def new_page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=quiet
        ).new_page()


@contextmanager
def opened(path):
    faults = []
    with new_page() as page:
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda r: r.url.startswith(path.as_uri()) or faults.append(r.url))
        page.goto(path.as_uri())
        yield page
    assert faults == []


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def assert_all_views_work(page):
    """Each view opens with a sentence, is legible, takes its keys, and comes back on a reload."""
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        for number, tab in enumerate(page.get_by_role("tab").all(), 1):
            page.keyboard.press(str(number))
            settle(page)
            view = page.locator(".view:visible")
            assert tab.get_attribute("aria-selected") == "true"
            assert view.locator("> .answer:first-child b").inner_text().endswith(".")
            assert page.evaluate(LAYOUT_FAULTS) == [], (width, number)
            for key in page.evaluate("shell.view.built.keys?.flatMap(([keys]) => keys) ?? []"):
                if key not in (" ", "Enter", "/"):
                    page.keyboard.press(key)
            page.keyboard.press("t")
            settle(page)
            before = view.inner_text(), page.get_attribute("html", "data-theme")
            assert not any(word in before[0] for word in ("undefined", "NaN ", "[object"))
            page.reload()
            settle(page)
            assert (view.inner_text(), page.get_attribute("html", "data-theme")) == before
