"""Check that every relative link and anchor in the README, the changelog and the docs resolves."""

import functools
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MARKDOWN = MarkdownIt().enable("table")


@functools.cache
def parse(page):
    return MARKDOWN.parse(page.read_text())


def link_targets(page):
    """Return the target of each link and image on a page. Text in code is not a link."""
    tokens = [child for token in parse(page) for child in token.children or []]
    return [token.attrs[key] for token in tokens for key in ("href", "src") if key in token.attrs]


@functools.cache
def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    tokens = parse(page)
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    """Return the relative links on a page whose file or heading does not exist."""
    broken = []
    for target in link_targets(page):
        url = urlsplit(target)
        if url.scheme:
            continue
        path = page.parent / unquote(url.path) if url.path else page
        if not path.exists() or (url.fragment and url.fragment not in anchors(path.resolve())):
            broken.append(target)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_image_or_heading_is_reported(tmp_path):
    (tmp_path / "other.md").write_text("## The `--quick` option\n\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n\n[a](#top) [b](other.md#the---quick-option) [c](https://example.com/x) `[d](code.md)`\n\n"
        "| [e](gone.md) | ![f](gone.png) |\n|---|---|\n| [g](#bottom) | [h](other.md#comment) |\n"
    )
    assert broken_links(page) == ["gone.md", "gone.png", "#bottom", "other.md#comment"]
