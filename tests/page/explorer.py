"""The page as a user meets it, with an eye on its console and on the network."""

import csv
import io
import time
from pathlib import Path

from playwright.sync_api import expect


class Explorer:
    def __init__(self, browser, file, width=1360, height=900, view="", downloads=None, **options):
        """`view` is what follows the # of the address; `downloads` is the browser's folder."""
        self.is_firefox = browser.browser_type.name == "firefox"
        self.downloads = downloads
        self.context = browser.new_context(viewport={"width": width, "height": height}, **options)
        self.context.set_default_timeout(60_000)
        self.page = self.context.new_page()
        self.problems, self.requests = [], []
        self.page.on("console", self._note_message)
        self.page.on("pageerror", lambda error: self.problems.append(error.stack))
        self.page.on("dialog", lambda dialog: self.problems.append(dialog.message))
        self.context.on("request", self._note_request)
        self.address = Path(file).resolve().as_uri()
        self.page.goto(f"{self.address}#{view}" if view else self.address)
        self.page.wait_for_selector("[role=tabpanel], iframe", state="attached")
        if self.is_firefox and options.get("color_scheme") == "dark":
            # BiDi cannot set the system's scheme.
            self.page.get_by_label("Switch between light and dark").click()
        self.panel = self.page.get_by_role("tabpanel")
        self.detail = self.panel.get_by_role("complementary", name="Details")

    def _note_message(self, message):
        if message.type == "error":
            self.problems.append(message.text)

    def _note_request(self, request):
        is_own = request.url.partition("#")[0] == self.address
        if not is_own and not request.url.startswith(("data:", "blob:")):
            self.requests.append(request.url)

    def tabs(self):
        return self.page.get_by_role("tab").all_inner_texts()

    def open_tab(self, title):
        self.page.get_by_role("tab", name=title).click()
        for chart in self.panel.locator(".chart").all():
            chart.locator(".xtick").first.wait_for(state="attached")

    def scopes(self):
        return self.page.get_by_label("Result").locator("button, option").all_text_contents()

    def open_scope(self, title):
        switch = self.page.get_by_label("Result")
        if switch.locator("option").count():
            switch.select_option(index=self.scopes().index(title))
        else:
            switch.get_by_role("button", name=title, exact=True).click()

    def every_view(self):
        for scope in self.scopes() or [None]:
            if scope is not None:
                self.open_scope(scope)
            for tab in self.tabs():
                self.open_tab(tab)
                yield scope, tab

    def card(self, title):
        return self.panel.get_by_role("region", name=title, exact=True)

    def column(self, card, title):
        position = self.card(card).locator("th").all_text_contents().index(title)
        return self.card(card).locator(f"td:nth-child({position + 1})").all_text_contents()

    def selected_rows(self, card):
        return self.card(card).locator("tr[aria-selected=true]")

    def download(self, card):
        save = self.card(card).get_by_role("button", name="CSV").click
        text = self._saved_file(save).read_bytes().decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))

    def _saved_file(self, save):
        if not self.is_firefox:
            with self.page.expect_download() as started:
                save()
            return Path(started.value.path())
        # Playwright misses Firefox's downloads. The file is empty until its .part replaces it.
        before = set(self.downloads.iterdir())
        save()
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            for file in set(self.downloads.glob("*.csv")) - before:
                if file.stat().st_size:
                    return file
            self.page.wait_for_timeout(20)
        raise TimeoutError("nothing was downloaded")

    def point_at(self, element, across=0.5, down=0.5):
        element.scroll_into_view_if_needed()
        box = element.bounding_box()
        spot = box["x"] + across * box["width"], box["y"] + down * box["height"]
        self.page.mouse.move(*spot)
        return spot

    def click_at(self, element, across=0.5, down=0.5):
        """Marks take no clicks themselves: their chart finds the nearest."""
        self.page.mouse.click(*self.point_at(element, across, down))

    def double_click(self, element):
        element.dblclick()
        if self.is_firefox:  # It takes Playwright's two clicks for separate ones.
            element.dispatch_event("dblclick")

    def drag(self, element, start, end):
        self.point_at(element, start)
        self.page.mouse.down()
        self.point_at(element, (start + end) / 2)
        self.point_at(element, end)
        self.page.mouse.up()

    def lane(self, title):
        return self.panel.locator(".lane", has_text=title).first.locator("canvas")

    def readout(self):
        """The timeline's tip: its time, and the text of each lane's title and track."""
        time_text, lines = self.panel.locator(".readout").evaluate(
            """tip => [tip.firstChild.textContent, [...tip.querySelectorAll(".values > * > *")]
                .map(line => [...line.childNodes].map(part => part.textContent))]"""
        )
        values = {}
        for line in lines:
            if len(line) == 1:
                [title] = line
            else:
                values[title, line[0]] = line[1]
        return time_text, values

    def expect_window(self, text):
        expect(self.panel.locator(".ruler").get_by_role("status")).to_have_text(text)
