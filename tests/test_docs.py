"""The manual's examples and links hold."""

import re
import subprocess
import tomllib

import pytest

from raiden_perf.cli.main import COMMANDS
from raiden_perf.model.config import Config, load_config
from raiden_perf.model.pools import PoolBase
from tests.support.kube import cached_tool
from tests.support.needs import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_its_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_its_commands_exist(page):
    code = re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL)
    named = re.findall(r"(?:^[ $]*|`)raiden-perf ([a-z]+)", "\n".join(code), re.MULTILINE)
    assert set(named) <= COMMANDS.keys()


def test_the_configurations_load(tmp_path):
    texts = [
        text
        for page in PAGES
        for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    examples = [text for text in texts if tomllib.loads(text).keys() & Config.model_fields]
    assert len(examples) >= 6
    for text in examples:
        (tmp_path / "config.toml").write_text(text)
        load_config(tmp_path / "config.toml")


def test_every_setting_of_a_pool_is_described():
    text = (CHECKOUT / "docs" / "configuration.md").read_text()
    assert [key for key in PoolBase.model_fields if f"| `{key}` |" not in text] == []


@pytest.mark.full
def test_the_workflow_passes_actionlint():
    subprocess.run([cached_tool("actionlint"), CHECKOUT / "docs/github-actions.yml"], check=True)
