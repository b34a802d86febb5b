"""Debian's Chromium, cut off from the network."""

import contextlib
import os
import shutil

from playwright.sync_api import expect, sync_playwright


@contextlib.contextmanager
def chromium(*, loopback):
    """Yield a browser that resolves no name, or with `loopback` only 127.0.0.1."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "This test needs Chromium on the PATH."
    rules = "MAP * ~NOTFOUND" + ", EXCLUDE 127.0.0.1" * loopback
    flags = ["--disable-gpu", "--disable-quic", f"--host-resolver-rules={rules}"]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    expect.set_options(timeout=120_000)  # a busy machine is no fault
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=flags, chromium_sandbox=os.geteuid() != 0
        )
