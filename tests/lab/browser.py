"""Real browsers, driven by Playwright, that talk to nothing but what a test gives them."""

from contextlib import contextmanager

QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # No name resolves, so nothing beyond loopback can be reached.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Beside those that Playwright sets, which turn off updates and health reports.
QUIET_FIREFOX = {
    "network.dns.disabled": True,  # No name resolves.
    "network.trr.mode": 5,  # Nor over HTTPS.
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "toolkit.telemetry.server": "",
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
}


def chromium(program, **options):
    return _launched("chromium", executable_path=program, args=QUIET_CHROMIUM, **options)


def firefox(program, **options):
    """The channel drives an unpatched Firefox, over WebDriver BiDi."""
    options |= {"channel": "moz-firefox", "firefox_user_prefs": QUIET_FIREFOX}
    return _launched("firefox", executable_path=program, **options)


@contextmanager
def _launched(kind, **options):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = getattr(playwright, kind).launch(**options)
        try:
            yield browser
        finally:
            browser.close()
