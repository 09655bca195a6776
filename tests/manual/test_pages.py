"""The manual's links lead somewhere, and the shells can complete its commands."""

import re

import pytest

from docs.generate.markdown import anchor
from tests.manual.pages import COMMANDS, PAGES, ROOT, name_of
from tests.support.cli import edgeprof


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def links(page):
    """Each as the file and the anchor."""
    found = (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, name) for path, _, name in found]


def leads_somewhere(file, name):
    if not (name and file.exists()):
        return file.exists()
    return name in map(anchor, re.findall(r"^#+ (.*)", prose(file), re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [link for link in links(page) if not leads_somewhere(*link)]

    assert not broken, " ".join(f"{name_of(file)}#{name}" for file, name in broken)


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {file for file, _ in links(page) if file in PAGES} - set(reached)

    assert [name_of(page) for page in PAGES if page not in reached] == []


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "powershell"])
def test_completion_knows_the_commands_and_flags(shell):
    script = edgeprof("completion", shell).stdout

    assert all(command.name in script for command in COMMANDS)
    assert "fail-slower" in script


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_help_has_examples_and_fits_80_columns(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    text = edgeprof(command.name, "--help").stdout

    assert f"edgeprof {command.name}" in text.partition("examples:")[2]
    assert [line for line in text.splitlines() if len(line) > 80] == []
