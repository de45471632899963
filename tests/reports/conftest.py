"""Browser fixtures for the tests of every HTML page."""

import shlex
from contextlib import chdir
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

BROWSER_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
#: Runs the rules of axe-core that can give a serious or critical finding.
FIND_SERIOUS_VIOLATIONS = """async () => {
  const minorRules = axe._audit.rules.filter(rule => ["minor", "moderate"].includes(rule.impact));
  const rules = Object.fromEntries(minorRules.map(rule => [rule.id, {enabled: false}]));
  const {violations} = await axe.run({rules, resultTypes: ["violations"], selectors: false});
  return violations.map(({id, nodes}) => [id, nodes.slice(0, 3).map(node => node.html)]);
}"""


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)


@pytest.fixture
def open_page(browser):
    """Return a function that opens a file. Teardown asserts no console output and no request."""
    page, violations, opened_urls = browser.new_page(viewport=DESKTOP), [], set()

    def check_request(request):
        if request.url not in opened_urls and not request.url.startswith("data:"):
            violations.append(request.url)

    page.on("request", check_request)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: violations.append(payload))

    def open_file(path):
        opened_urls.add(url := Path(path).resolve().as_uri())
        page.goto(url)
        return page

    yield open_file
    page.close()
    assert not violations


@pytest.fixture(scope="session")
def audit_page():
    """Return a function that asserts that a page fits the viewport and passes axe-core.

    It checks a light desktop and then a dark phone, and leaves the page in that state. Colours
    depend only on the theme and layout only on the width, so the other two pairs add nothing.
    """

    script = Axe().axe_script

    def audit(page):
        page.evaluate(script)
        for viewport, color_scheme in ((DESKTOP, "light"), (PHONE, "dark")):
            page.set_viewport_size(viewport)
            page.emulate_media(color_scheme=color_scheme)
            assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
            assert page.evaluate(FIND_SERIOUS_VIOLATIONS) == [], (viewport, color_scheme)

    return audit


@pytest.fixture
def run_page_commands(run, run_like):
    """Return a function that passes every command and YAML block of a page through the CLI."""

    def run_commands(page):
        command_count = 0
        for block in page.locator("pre.sh").all_text_contents():
            (_, directory), *commands = map(shlex.split, block.splitlines())
            for _, name, *arguments in commands:
                flags = {"train": ["--dry-run"], "sweep": ["--dry-run"], "plot": ["--out", "a.svg"]}
                with chdir(directory):
                    output = run(name, *arguments, *flags.get(name, ["--episodes", 1]))
                assert output.code == 0, (name, arguments, output.err)
                if name == "train" and "--out" in arguments:
                    # A dry run trains nothing for the next command to evaluate.
                    run_like(arguments[arguments.index("--out") + 1], command_count)
                command_count += 1
        for block in page.locator("details:has(> pre.yaml)").all():
            path = block.locator(".note").text_content().removesuffix(" holds:")
            assert path in block.locator("pre.sh").text_content()
            assert block.locator("pre.yaml").text_content() == Path(path).read_text()
        return command_count

    return run_commands
