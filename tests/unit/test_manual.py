"""The manual's links lead somewhere, and it names every rule."""

import re

import pytest

from tests.support.paths import PAGES, ROOT

README = (ROOT / "README.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in README
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_rule_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "gdb_torch/splats").rglob("*.py"))
    rules = set(re.findall(r'(?:Finding\(|_broken\(\s*study,)\s*"([a-z-]+)"', source))
    documented = set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/splats.md").read_text()))
    assert len(rules) > 20 and not rules - documented
