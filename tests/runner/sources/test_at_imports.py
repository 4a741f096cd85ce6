"""Which `@path` is an import. The forms in the first two tests were tried with Claude Code 2.1.358."""

import pytest

from skilltrial.sources.subjects.imports import imports_of, possible_markdown_imports


@pytest.mark.parametrize(
    "text",
    [
        *(f"See @a.md{after} then" for after in ("", ".", ",", ";", ":", "!", "?", ").", "]", "...", "#x.")),
        "@a.md",
        "@./a.md",
        "**@a.md**",
        "_see @a.md_",
        "[@a.md](http://example.com)",
        "# Title @a.md",
        "> @a.md",
        "1. one\n   - @a.md",
        "- one\n\n    @a.md",
        "<rules>\n\n@a.md\n\n</rules>",
        "a <b>@a.md</b>",
        "| a | b |\n|---|---|\n| @a.md | c |",
        "`code`@a.md",
        "<!-- comment --> @a.md",
    ],
)
def test_an_import_is_found_in_prose(text):
    assert imports_of(text, "CLAUDE.md") == ["a.md"]
    assert "a.md" in possible_markdown_imports(text, "CLAUDE.md")


@pytest.mark.parametrize(
    "text",
    [
        "`@a.md`",
        "```\n@a.md\n```",
        "    @a.md",
        "(@a.md)",
        "[text](@a.md)",
        "<!-- @a.md -->",
        "text <!-- @a.md --> more",
        "<rules>\n@a.md\n</rules>",
        'see "@a.md"',
        "me@a.md",
        "\\@a.md",
        "---\nkey: @a.md\n---\ntext",
    ],
)
def test_there_is_no_import_in_code_html_or_front_matter_or_inside_a_word(text):
    assert imports_of(text, "CLAUDE.md") == []


def test_a_path_is_relative_to_the_importing_file():
    text = "\ufeff@a.md\r\n@../docs/my\\ notes.md\r\n@../../x.md @~/y.md @/z.md @a.md\r\n"
    assert imports_of(text, "api/CLAUDE.md") == ["api/a.md", "docs/my notes.md", "../x.md", "~/y.md", "/z.md"]
