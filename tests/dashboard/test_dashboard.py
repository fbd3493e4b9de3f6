"""The dashboard, as a person uses it, against a real cluster."""

import json
import os
import re
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)> 100% #1?"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=60_000)


class Cluster:
    def __init__(self, home):
        self.environment = {**os.environ, "DFS_HOME": str(home)}
        self.link = re.search(r"Dashboard: (\S+)", self("up", "--racks", "2", "--chunk-size", "64K").stderr)[1]
        self.url = self.link.split("#")[0]

    def __call__(self, *args, stdin="", check=True):
        command = [os.environ["DFS"], *args]
        return subprocess.run(command, env=self.environment, input=stdin, capture_output=True, text=True, check=check)


@pytest.fixture(scope="module")
def dfs(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("home"))
    cluster("put", "-", f"/in/{MARKUP}", stdin=f"{MARKUP}\n" * 6000)
    yield cluster
    cluster("down")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser, dfs, request):
    """A signed-in page that must raise no error, open no dialog and load nothing from elsewhere."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(60_000)
    surprises = []
    page.on("pageerror", surprises.append)
    page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith(dfs.url) or surprises.append(sent.url))
    page.goto(dfs.link)
    yield page
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)
    page.close()
    assert surprises == []


def test_the_link_signs_in_and_shows_nodes_by_rack(page):
    expect(page.get_by_text("Healthy")).to_be_visible()
    assert "token" not in page.url
    expect(page.locator("section", has_text="Rack r2").locator("tbody tr")).to_have_count(1)

    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    light = background()
    page.get_by_role("button", name="Light / dark").press("Enter")
    assert background() != light


def test_a_wrong_token_is_told_so(page):
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill("guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("token was refused")
    expect(page.get_by_label("Token")).to_be_visible()


def test_files_upload_preview_and_download_with_names_kept_as_text(page, dfs):
    page.goto(f"{dfs.url}#/files/in")
    page.locator("input[type=file]").set_input_files({"name": "a+b.txt", "mimeType": "text/html", "buffer": b"new"})
    expect(page.get_by_role("link", name="a+b.txt")).to_be_visible()
    assert dfs("cat", "/in/a+b.txt").stdout == "new"

    page.get_by_role("link", name=MARKUP).press("Enter")
    expect(page.locator("pre")).to_contain_text(MARKUP)
    expect(page.locator("tbody tr")).to_have_count(4)
    expect(page.locator("tbody tr").first).to_contain_text("n2 (r2)")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_text() == f"{MARKUP}\n" * 6000


def test_a_failed_job_shows_its_cause_and_the_keyboard_reaches_its_logs(page, dfs):
    mapper = "sh -c 'head -n 1 >&2; exit 3'"
    dfs("job", "stream", "--name", MARKUP, "-input", "/in/<*", "-output", "/bad", "-mapper", mapper, check=False)
    page.get_by_role("link", name="Jobs").click()
    page.locator("tr", has_text=MARKUP).get_by_role("link").click()
    expect(page.locator("section", has_text="Why it stopped")).to_contain_text("status 3")
    expect(page.get_by_role("heading", name="Where the time went")).to_be_visible()
    page.locator("canvas").press("ArrowRight")
    expect(page.locator("[aria-live]")).to_contain_text("attempt 1")
    assert page.locator("main img").count() == 0


def test_a_timeline_holds_100_000_attempts(page, dfs):
    job = json.loads(dfs("job", "run", "wordcount", "--input", "/in", "--output", "/counts", "--json").stdout)["id"]

    def attempts(route):
        offset = int(re.search(r"offset=(\d+)", route.request.url)[1])
        common = {"number": 0, "state": "succeeded", "locality": "node_local", "backup": False}
        bars = [
            {**common, "task": f"m_{n:06}", "node": f"n{n % 1000}", "start": n, "end": n + 3900}
            for n in range(offset, min(offset + 10_000, 100_000))
        ]
        route.fulfill(json=bars)

    page.route("**/api/attempts*", attempts)
    page.goto(f"{dfs.url}#/jobs/{job}")
    expect(page.get_by_role("heading", name="Where the time went")).to_be_visible()
    assert page.locator("canvas").evaluate("canvas => canvas.height") > 4000
    page.locator("canvas").press("ArrowRight")
    expect(page.locator("[aria-live]")).to_contain_text("m_000000")


def test_another_site_gets_nothing(page, dfs):
    expect(page.get_by_text("Healthy")).to_be_visible()
    assert page.context.cookies() == []
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(urllib.request.Request(f"{dfs.url}api/cluster", headers={"Origin": "http://other.test"}))
    assert refusal.value.code == 401
    assert "access-control-allow-origin" not in refusal.value.headers
    assert "frame-ancestors 'none'" in urllib.request.urlopen(dfs.url).headers["content-security-policy"]
