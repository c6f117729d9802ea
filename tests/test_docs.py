"""The manual's examples run as written, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from folders import ROOT

import dpcli
from dpcli.cli.app import run

PAGES = {page.name: page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
QUICK = ("README.md", "tutorial.md")
BLOCK = re.compile(r"(?:as `(\S+\.yaml)`:\n\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ELSEWHERE = re.compile(r"--device gpu|before\.yaml|\b(two|three|four)_link\b|benchmarks/")
"""Commands that need a GPU, a git history or many minutes."""
NEEDS_A_RUN = ("export.md", "run-format.md")


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(name):
    """The file that the text says to save it as, the language and the code, of each block."""
    return BLOCK.findall(text_of(PAGES[name]))


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dp ") and not ELSEWHERE.search(line)
    ]


def pages_to_run():
    for name in sorted(PAGES):
        if name != "benchmarks.md" and any(kind == "python" or commands(code) for _, kind, code in blocks(name)):
            yield pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)


@pytest.mark.parametrize("name", list(pages_to_run()))
def test_the_examples_run_in_order(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    shutil.copytree(ROOT / "problems", "problems")
    shutil.copy("problems/pendulum.yaml", ".")
    if name in NEEDS_A_RUN:
        dpcli.solve("pendulum", report=False)
    names = {}
    for file, kind, code in blocks(name):
        if file:
            Path(file).write_text(code, encoding="utf-8")
        elif kind == "python":
            exec(compile(code, name, "exec"), names)
        for words in commands(code):
            words, target = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
            status, printed = run(words), capsys.readouterr()
            assert status == 0, (words, printed.err)
            if name in QUICK:
                assert "warning" not in printed.err.lower(), words
            if target:
                Path(target).write_text(printed.out, encoding="utf-8")


@pytest.mark.parametrize("name", [name for name in sorted(PAGES) if "```yaml" in text_of(PAGES[name])])
def test_yaml_blocks_load(name, tmp_path):
    """A block with no `system` is a part of a file, and is read as a change to the pendulum."""
    for code in (code for _, kind, code in blocks(name) if kind == "yaml"):
        (tmp_path / "block.yaml").write_text(code, encoding="utf-8")
        keys = yaml.safe_load(code)
        assert dpcli.check(tmp_path / "block.yaml") if "system" in keys else dpcli.check("pendulum", keys)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", text_of(page)))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in target]


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_somewhere(name):
    for link in links(PAGES[name]):
        file, _, anchor = link.partition("#")
        target = PAGES[name].parent / file if file else PAGES[name]
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= set(links(PAGES["README.md"]))


def test_ci_runs_the_readmes_tests():
    command = re.search(r"\.venv/bin/(pytest.*)", text_of(PAGES["README.md"]))[1]
    assert command in text_of(ROOT / ".ci" / "run").splitlines()
