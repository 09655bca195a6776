"""A real VS Code workbench (code-server on loopback), driven as a user would."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import expect

EXTENSION = Path(__file__).parents[2] / "vscode"
SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.editor.enablePreview": False,
    # A webview takes the focus whenever it has loaded, which would close an open palette.
    "workbench.quickOpen.closeOnFocusLost": False,
    "workbench.colorTheme": "Default Dark Modern",
    "chat.disableAIFeatures": True,
    "explorer.compactFolders": False,
    "extensions.autoCheckUpdates": False,
    "telemetry.telemetryLevel": "off",
    "security.workspace.trust.startupPrompt": "never",
}
HEAT = ".view-overlays [class*=TextEditorDecorationType]"
# In one step, since the editor replaces these elements whenever it redraws.
HOTTEST_LINE = """selector => {
  const opacity = (heat) => parseFloat(getComputedStyle(heat).backgroundColor.split(",")[3]);
  const top = (element) => element.getBoundingClientRect().top;
  const heats = [...document.querySelectorAll(selector)];
  const [hottest] = heats.sort((a, b) => opacity(b) - opacity(a));
  const lines = [...document.querySelectorAll(".view-line")];
  return lines.find((line) => Math.abs(top(line) - top(hottest)) < 4).textContent;
}"""
# The text of the line under each lens, with the lens's own.
LENSES = """() => {
  const text = (element) => element.textContent.replace(/\\s+/g, " ").trim();
  const top = (element) => element.getBoundingClientRect().top;
  const lines = [...document.querySelectorAll(".view-line")].sort((a, b) => top(a) - top(b));
  const lenses = [...document.querySelectorAll(".codelens-decoration")].filter(text);
  return Object.fromEntries(
    lenses.map((lens) => [text(lines.find((line) => top(line) > top(lens))), text(lens)]),
  );
}"""


def package_extension(folder):
    """With the documented command, in a copy, so that the checkout stays as it is."""
    shutil.copytree(
        EXTENSION, folder, ignore=shutil.ignore_patterns("node_modules", "out", "*.vsix")
    )
    shutil.copy(EXTENSION.parent / "LICENSE", folder.parent)
    commands = [["npm", "ci", "--no-audit", "--no-fund"], ["npm", "run", "package"]]
    if (EXTENSION / "node_modules/.bin").is_dir():  # `.ci/lint-js` has installed the tools.
        (folder / "node_modules").symlink_to(EXTENSION / "node_modules")
        del commands[0]
    for command in commands:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    with zipfile.ZipFile(folder / "edgeprof.vsix") as packed:
        assert b"Apache License" in packed.read("extension/LICENSE.txt")
    return folder / "edgeprof.vsix"


def _adb_without_devices(folder):
    """Listing devices must not start the host's own adb server."""
    folder.mkdir()
    (folder / "adb").write_text("#!/bin/sh\necho 'List of devices attached'\n")
    (folder / "adb").chmod(0o755)
    return folder


@contextmanager
def code_server(lab, home, vsix, path, variables):
    """Gives the address of a server that has the extension. `path` is its PATH."""
    programs = lab / "code-server" / "bin"
    environment = {
        **os.environ,
        **variables,
        "PATH": os.pathsep.join(map(str, [_adb_without_devices(home / "bin"), programs, *path])),
        "XDG_CONFIG_HOME": str(home / "config"),
        "XDG_DATA_HOME": str(home / "data"),
        "EXTENSIONS_GALLERY": "{}",
        "VSCODE_CLI": "1",  # Or it takes a login shell's PATH in place of this one.
    }
    (home / "user" / "User").mkdir(parents=True)
    (home / "user" / "User" / "settings.json").write_text(json.dumps(SETTINGS))
    folders = ["--user-data-dir", home / "user", "--extensions-dir", home / "extensions"]
    command = [programs / "code-server", *folders]
    subprocess.run([*command, "--install-extension", vsix], env=environment, check=True)
    # The server can run programs, so even on loopback it gets a password.
    password = os.urandom(16).hex()
    options = ["--bind-addr", "127.0.0.1:0", "--disable-telemetry", "--disable-update-check"]
    log = home / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, *options, "--disable-proxy"],
            env=environment | {"PASSWORD": password},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not (found := re.search(r"listening on (http://127\S+/)", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        yield found[1], password
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


class Workbench:
    def __init__(self, browser, server, folder, settings):
        address, password = server
        self.folder = folder
        self._write_settings(settings)
        self.context = browser.new_context(viewport={"width": 1600, "height": 1000})
        self.context.set_default_timeout(90_000)
        self.context.request.post(f"{address}login", form={"password": password})
        self.page = self.context.new_page()
        self.page.goto(f"{address}?folder={folder}")
        self.notifications = self.page.locator(".notifications-toasts")
        self.tree = self.page.get_by_role("tree", name="Model Cost")
        self.tree_pane = self.page.locator(".pane", has=self.tree)
        self.lenses = self.page.locator(".codelens-decoration a")

    def menu_before_trust(self, name):
        """Gives a file's menu in Restricted Mode, and then trusts the folder."""
        text = self.menu_of(name).inner_text()
        self.page.keyboard.press("Escape")
        self.page.locator(".statusbar").get_by_text("Restricted Mode").click()
        self.page.get_by_role("button", name="Trust", exact=True).click()
        self.page.locator(".statusbar").get_by_text("Restricted Mode").wait_for(state="detached")
        self.page.locator(".monaco-modal-editor-block .codicon-close").first.click()
        for _ in range(100):  # Extensions come a moment after the trust does.
            is_loaded = "edgeprof" in self.menu_of(name).inner_text()
            self.page.keyboard.press("Escape")
            if is_loaded:
                break
            self.page.wait_for_timeout(300)
        return text

    def file(self, name):
        return self.page.get_by_role("tree", name="Files Explorer").get_by_text(name, exact=True)

    def open_file(self, name):
        """By its whole path, since the Explorer draws only the rows that fit."""
        self._type_in_palette(str(self.folder / name))
        self.pick(name)

    def menu_of(self, name):
        self.file(name).click(button="right")
        menu = self.page.get_by_role("menu")
        menu.get_by_role("menuitem").first.wait_for()
        return menu

    def choose_from_menu(self, name, title):
        item = self.menu_of(name).get_by_role("menuitem", name=title)
        item.hover()
        self.page.keyboard.press("Enter")

    def run_command(self, title):
        self._type_in_palette(f">{title}")
        self.pick(title)

    def _type_in_palette(self, text):
        self.page.locator(".command-center-center").click()
        box = self.page.locator(".quick-input-box input")
        while box.input_value() != text:  # A webview that takes the focus takes the text.
            box.fill(text)

    def pick(self, text, question=None):
        if question:
            self.page.get_by_placeholder(question).wait_for()
        self.page.locator(".quick-input-list .monaco-list-row", has_text=text).first.click()

    def choose_in_dialog(self, title, path):
        dialog = self.page.locator(".quick-input-widget", has_text=title)
        dialog.locator(".monaco-list-row").first.wait_for()
        dialog.locator(".quick-input-box input").fill(path)
        dialog.get_by_role("button", name="OK", exact=True).click()

    def last_command(self, name):
        """The arguments with which the extension last ran this command, from its log."""
        logs = sorted(self.folder.parent.glob("user/logs/**/edgeprof.log"))
        lines = re.findall(rf'\["[^"]*","{name}",.*', "".join(log.read_text() for log in logs))
        return json.loads(lines[-1])

    def report(self):
        """The page in the webview that is on show."""
        expect(self.page.locator("iframe.webview:visible")).to_have_count(1)
        return self.page.frame_locator("iframe.webview:visible").frame_locator("#active-frame")

    def expect_lenses(self, expected):
        """`expected` has the start of each lens by the text of its line."""
        deadline = time.monotonic() + 60
        while True:  # The editor redraws lenses a while after a change.
            shown = self.page.evaluate(LENSES)
            starts = {line: lens[: len(expected.get(line, lens))] for line, lens in shown.items()}
            if starts == expected or time.monotonic() > deadline:
                break
            self.page.wait_for_timeout(200)
        assert starts == expected

    def expect_cursor_on(self, number):
        expect(self.page.locator(".statusbar")).to_contain_text(f"Ln {number},")

    def tab(self, name):
        return self.page.locator(".tabs-container").get_by_role("tab", name=name)

    def hottest_line(self):
        """The text of the line whose heat has the strongest colour."""
        self.page.locator(HEAT).first.wait_for(state="attached")
        return " ".join(self.page.evaluate(HOTTEST_LINE, HEAT).split())

    def running_programs(self):
        """The command lines of edgeprof's processes in this workspace."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cwd").readlink() == self.folder:
                    found.append((process / "cmdline").read_text(errors="replace"))
        return [line for line in found if str(Path(sys.executable).parent) in line]

    def change_settings(self, settings):
        """Returns once the workbench has read them, which the window's title shows."""
        if settings != self.settings:
            title = os.urandom(4).hex()
            self._write_settings(settings, title)
            expect(self.page).to_have_title(title)

    def _write_settings(self, settings, title="project"):
        self.settings = settings
        text = json.dumps(settings | {"window.title": title})
        (self.folder / ".vscode").mkdir(exist_ok=True)
        (self.folder / ".vscode" / "settings.json").write_text(text)
