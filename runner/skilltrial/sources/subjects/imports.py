"""Find the files that an instruction file imports with `@path`, by the rules of Claude Code."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from skilltrial.sources.parsing import frontmatter
from skilltrial.sources.relpaths import parent

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdc", ".mdx")

_AFTER_AT_SIGN = re.compile(r"@(?=((?:[^\s\\]|\\ ){1,500}))")
_MARKDOWN_SUFFIX = re.compile(rf"(?i)(?:{'|'.join(map(re.escape, MARKDOWN_SUFFIXES))})(?![a-z])")
_IMPORT = re.compile(r"(?:^|\s)@((?:[\w./~-])(?:[^\s\\]|\\ )*)")
_ONLY_PLAIN_IMPORTS = re.compile(r"(?:\n*@[A-Za-z0-9./-]+ *(?:\n|\Z))+\s*")
_HTML_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_TRAILING_PUNCTUATION = ".,;:!?)]"


def imports_of(text: str, file_path: str) -> list[str]:
    """Return the paths that a file imports, whether or not they exist.

    `file_path` and the results are relative to the workspace. A path outside the workspace starts with `../`,
    `/` or `~/`.
    """
    return _in_workspace(_written_paths(text), file_path)


def possible_markdown_imports(text: str, file_path: str) -> list[str]:
    """Return the Markdown files among `imports_of`, and perhaps others. This is many times faster."""
    words = dict.fromkeys(_AFTER_AT_SIGN.findall(text))
    paths = (word[: suffix.end()] for word in words for suffix in _MARKDOWN_SUFFIX.finditer(word))
    return _in_workspace((path.replace("\\ ", " ") for path in paths), file_path)


def _in_workspace(written_paths: Iterable[str], file_path: str) -> list[str]:
    """Return the distinct paths that a file has written, relative to the workspace and not to the file."""
    folder = parent(file_path)
    paths = (path if path.startswith("~/") else posixpath.join(folder, path) for path in written_paths)
    return list(dict.fromkeys(map(posixpath.normpath, paths)))


def is_import_line(line: str) -> bool:
    """Return whether a line of Markdown is one `@path` and nothing else."""
    return _IMPORT.fullmatch(line.strip()) is not None


def is_only_an_import(text: str) -> bool:
    """Return whether a file has one import, and no other text than headings."""
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("#")]
    return len(lines) == 1 and is_import_line(lines[0])


@functools.lru_cache(maxsize=1024)  # Most files are read both in the working tree and at the base.
def _written_paths(text: str) -> tuple[str, ...]:
    """Return each imported path as it is written, without its `#fragment` and the punctuation after it."""
    if "@" not in text:
        return ()
    matches = (match for prose in _prose(frontmatter.split(text).body) for match in _IMPORT.findall(prose))
    paths = (match.partition("#")[0].rstrip(_TRAILING_PUNCTUATION).replace("\\ ", " ") for match in matches)
    return tuple(filter(None, paths))


def _prose(source: str) -> Iterator[str]:
    """Yield the pieces of a Markdown text that can hold an import. Code and HTML cannot."""
    if _ONLY_PLAIN_IMPORTS.fullmatch(source):  # This common form needs no parser, which is slow to import.
        yield source
        return
    for block in _parser().parse(source):
        if block.type == "html_block" and block.content.lstrip().startswith("<!--"):
            yield _HTML_COMMENT.sub("", block.content).partition("<!--")[0]
        elif block.type == "inline" and "@" in block.content:
            tokens = _parser(inline=True).parseInline(block.content)[0].children or ()
            yield from (token.content for token in tokens if token.type == "text")


@functools.cache
def _parser(*, inline: bool = False) -> "MarkdownIt":
    """Return a parser of blocks, or with `inline` one that also parses the text in them."""
    from markdown_it import MarkdownIt

    # Escapes stay as they are written, because `\ ` is part of a path and `\@` starts no import.
    return MarkdownIt("commonmark").disable("escape" if inline else "inline")
