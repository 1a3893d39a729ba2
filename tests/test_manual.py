"""The manual, against the code."""

import re
import shlex

import pytest

import mvmoco_jax
from mvmoco_jax.cli.flags import parse
from mvmoco_jax.config.fields import SCHEMA
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def row(name):
    _, may_be_auto, (default, meaning, rule, _, resumable) = SCHEMA[name]
    shown = str(default).lower() if isinstance(default, bool) else str(default)
    if isinstance(default, tuple):
        shown = f"({', '.join(f'{value:.3g}' for value in default)})"
    allowed = str(rule or "")
    if rule and not isinstance(rule.wanted, str):
        allowed = ", ".join(f"`{choice}`" for choice in rule.wanted)
    allowed += ", or `auto`" * (may_be_auto and bool(allowed))
    cells = [f"`{name}`{'*' * resumable}", f"`{shown}`" if shown else "none", allowed, meaning]
    return f"| {' | '.join(cells)} |"


def test_it_has_each_fields_default_limits_and_meaning():
    lines = (ROOT / "docs/configuration.md").read_text().splitlines()
    assert [row(name) for name in SCHEMA if row(name) not in lines] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_commands_parse(page):
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        for command in re.findall(r"^mvmoco (.*)", block.replace("\\\n", ""), re.MULTILINE):
            words = shlex.split(command, comments=True)
            assert parse(words)[0].command == words[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_python_names_of_release_0_2_0_are_there():
    for name in ("train", "load_config", "load_encoder", "evaluate_workdir", "UserError"):
        assert callable(getattr(mvmoco_jax, name))
    for name in ("load_config", "everyday_config", "paper_config"):
        assert callable(getattr(mvmoco_jax.config, name))
    assert mvmoco_jax.sweep.Sweep("small", grid={}, fields={}, seeds=3).seeds == 3
