import pytest

from tests.lab import lab_folder
from tests.lab.browser import chromium, firefox

BROWSERS = {"chromium": (chromium, "browser"), "firefox": (firefox, "firefox")}


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


# One for each module: Playwright allows one instance at a time, and other suites start their own.
@pytest.fixture(scope="module", params=BROWSERS)
def browser(request, downloads):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    launch, suite = BROWSERS[request.param]
    with launch(lab_folder(suite) / request.param, downloads_path=downloads) as started:
        yield started


@pytest.fixture
def explore(browser, downloads):
    """Opens a page from file://. Whatever a test does, it must log no error and make no request."""
    from tests.page.explorer import Explorer

    opened = []

    def open_page(file, **options):
        opened.append(Explorer(browser, file, downloads=downloads, **options))
        return opened[-1]

    yield open_page
    for explorer in opened:
        explorer.context.close()
        assert explorer.problems == []
        assert explorer.requests == []
