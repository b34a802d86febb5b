"""The manual's site, as `make docs` builds it and as a browser shows it."""

import contextlib
import functools
import http.server
import importlib
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from browsers import chromium
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def build(project, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = build(ROOT, folder)
    assert done.returncode == 0, done.stderr
    return folder


@contextlib.contextmanager
def served(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def test_broken_links_and_a_page_outside_the_nav_fail_the_build():
    for folder in ("docs", "examples", "runner"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("outputs", "*.pyc"))
    for file in ("mkdocs.yml", "CONTRIBUTING.md"):
        shutil.copy(ROOT / file, file)
    links = ["gone.md", "export.md#no-heading", "../examples/maze/gone.py"]
    Path("docs/stray.md").write_text(" ".join(f"[it]({link})" for link in links))
    Path("docs/reference.md").rename("docs/slow.md")  # its docstrings take most of a build
    done = build(".", "site")
    assert done.returncode == 1
    warnings = "".join(part for part in done.stderr.split("WARNING")[1:] if "stray.md" in part)
    assert all(word in warnings for word in ('"nav"', "'gone.md'", "#no-heading", "#gonepy"))


def test_the_reference_has_the_public_names_and_no_others(site):
    page = (site / "reference/index.html").read_text()
    packages = re.findall(r"(?m)^\| `(runner[\w.]*)` \|", (ROOT / "docs/python.md").read_text())
    public = {f"{at}.{name}" for at in packages for name in importlib.import_module(at).__all__}
    assert set(re.findall(r'<h3 id="(runner\.[\w.]+)"', page)) == public
    members = set(re.findall(r'<h4 id="(runner\.[\w.]+)"', page))
    assert {"runner.policies.Agent.act", "runner.data.Buffer.previous"} <= members
    assert not [name for name in members if "._" in name or name.endswith("Buffer.declare")]


def test_no_page_loads_from_another_address(site):
    pages = list(site.rglob("*.html"))
    assert len(pages) > len(list(ROOT.glob("docs/*.md")))
    for page in pages:
        assert not re.findall(r'<(?!a )\w+ [^>]*(?:src|href)="(?:\w+:)?//', page.read_text()), page


def test_a_search_leads_to_a_key_s_row_and_needs_no_network(site):
    with served(site) as address, chromium(loopback=True) as browser:
        page, faults = browser.new_page(), []
        page.on("request", lambda asked: asked.url.startswith(address) or faults.append(asked.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(address)
        page.get_by_role("textbox", name="Search").press_sequentially("warmup_steps")
        page.locator(".md-search-result__link").first.click(timeout=120_000)
        expect(page.locator("h1").last).to_contain_text("Configuration", timeout=120_000)
        assert page.locator("td", has_text="trainer.warmup_steps").count()
    assert not faults
