"""Split an edit into hunks for `blame`, and a subject into parts for `ablate`. Both are called pieces."""

import re
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from attrs import evolve, frozen

from skilltrial import limits
from skilltrial.case import SubjectFiles
from skilltrial.masking import SecretMask, is_secret_file
from skilltrial.sources.files.conventions import is_instruction_file
from skilltrial.sources.git import linediff, plumbing
from skilltrial.sources.parsing import frontmatter
from skilltrial.sources.subjects import versions
from skilltrial.sources.subjects.imports import imports_of, is_import_line
from skilltrial.text import is_text, is_utf8_text
from skilltrial.tree import Entry, Tree
from skilltrial_core.analysis import markdown
from skilltrial_core.analysis.markdown import Heading

_CONTEXT_LINES = 2
_OPENING = "(opening)"  # The name of the text above the first heading.
_MAX_SECTIONS_TO_SPLIT = 3  # In an instruction file with more sections, a list item is not a part of its own.
_MAX_ITEM_NAME_LENGTH = 60
_LIST_MARKER = re.compile(r"\A\s*(?:[-*+]|\d+[.)])")
_LICENCE_FILE = re.compile(r"(licen[cs]e|notice|copying)(\.\w+)?", re.IGNORECASE)


@frozen
class Piece:
    """A range of lines or a whole file that can be removed from a tree, and what then replaces it."""

    path: str
    start: int | None = None  # The first line, counted from 0. None means the whole file.
    end: int = 0  # The first line after the piece.
    lines: tuple[bytes, ...] = ()  # What replaces the range of lines.
    entry: Entry | None = None  # What replaces the whole file. None deletes the file.
    text: str = ""  # A hunk's diff, or a part's name.
    is_project_file: bool = False  # The path is in the workspace, and not among the subject's own files.


def remove_pieces(tree: Tree, pieces: Collection[Piece]) -> Tree:
    """Return the tree with these hunks reverted, or with these parts cut out."""
    files = dict(tree.by_path)
    ranges_by_file: dict[str, list[Piece]] = {}
    for piece in pieces:
        if piece.start is not None:
            ranges_by_file.setdefault(piece.path, []).append(piece)
        elif piece.entry:
            files[piece.path] = piece.entry
        else:
            del files[piece.path]
    for path, ranges in ranges_by_file.items():
        lines = files[path].data.splitlines(keepends=True)
        result, position = [], 0
        for piece in sorted(ranges, key=lambda piece: (piece.start, piece.end)):
            result += [*lines[position : piece.start], *piece.lines]
            position = piece.end
        files[path] = evolve(files[path], data=b"".join([*result, *lines[position:]]))
    return Tree(files.values())


def split_into_hunks(old: Tree, new: Tree) -> list[Piece]:
    """Return a hunk for each run of changed lines, and for each added section of a Markdown file.

    A file is a single hunk if it is added, removed, binary or named like a secret.
    """
    hunks: list[Piece] = []
    for path in sorted({*old.by_path, *new.by_path}):
        before, after = old.get(path), new.get(path)
        if before and after and _can_split_by_line(before, after):
            hunks += _line_hunks(
                path, before.data.splitlines(keepends=True), after.data.splitlines(keepends=True)
            )
        elif before != after:
            diff = versions.diff(Tree([before] if before else []), Tree([after] if after else []))
            hunks.append(Piece(path, entry=before, text=diff))
    mask = SecretMask.of_files([old, new])
    return [evolve(hunk, text=mask.text(hunk.text)) for hunk in hunks]


def _can_split_by_line(before: Entry, after: Entry) -> bool:
    """Return whether both versions are small text files with the same mode, and hold no secrets by name."""
    are_small_text = all(
        entry.link is None and is_text(entry.data) and len(entry.data) <= limits.MB
        for entry in (before, after)
    )
    return are_small_text and before.executable == after.executable and not is_secret_file(after.path)


def _line_hunks(path: str, old: list[bytes], new: list[bytes]) -> Iterator[Piece]:
    """Yield the hunks of one text file, each with a few unchanged lines around it in its diff."""
    edits = linediff.edits(old, new)
    unchanged = set(range(len(new))).difference(*(range(edit.new_start, edit.new_end) for edit in edits))
    headings = _headings_by_line(new) if edits and path.lower().endswith(".md") else {}
    for edit in edits:
        removed, added = old[edit.old_start : edit.old_end], range(edit.new_start, edit.new_end)
        # Split a pure addition at its headings, except for a heading at its very start.
        first_text_line = next((index for index in added if new[index].strip()), edit.new_end)
        splits = (
            [] if removed else [index for index in added if index in headings and index > first_text_line]
        )
        for start, end in pairwise([edit.new_start, *splits, edit.new_end]):
            context_start, context_end = start, end
            while start - context_start < _CONTEXT_LINES and context_start - 1 in unchanged:
                context_start -= 1
            while context_end - end < _CONTEXT_LINES and context_end in unchanged:
                context_end += 1
            diff = (
                _with_prefix(" ", new[context_start:start])
                + _with_prefix("-", removed)
                + _with_prefix("+", new[start:end])
                + _with_prefix(" ", new[end:context_end])
            )
            yield Piece(path, start, end, tuple(removed), text=limits.truncate(diff, limits.SKILL_DIFF_BYTES))


def _with_prefix(prefix: str, lines: Sequence[bytes]) -> str:
    return "".join(f"{prefix}{_decode_line(line)}\n" for line in lines)


def split_into_parts(subject: SubjectFiles) -> list[Piece]:
    """Return the parts of a subject. Where two have the same name, the line number is added to it."""
    parts = _parts_of_skill(subject) if subject.kind.is_invoked else _parts_of_instruction_file(subject)
    name_counts = Counter(part.text for part in parts)
    return [
        evolve(part, text=f"{part.text} (line {part.start + 1})")
        if name_counts[part.text] > 1 and part.start is not None
        else part
        for part in parts
    ]


def _parts_of_skill(skill: SubjectFiles) -> list[Piece]:
    """Return a part for each section of SKILL.md, and then one for each other file.

    The front matter, licences and files that are named like secrets are not parts.
    """
    lines = skill.main_entry.data.splitlines(keepends=True) if skill.main_entry else []
    sections = [
        Piece(skill.main_file, heading.start, end, text=heading.text) for heading, end in _sections(lines)
    ]
    files = [
        Piece(entry.path, text=entry.path)
        for entry in skill.supporting_files.entries
        if not _LICENCE_FILE.fullmatch(entry.path) and not is_secret_file(entry.path)
    ]
    return [*sections, *files]


def _sections(lines: Sequence[bytes]) -> list[tuple[Heading, int]]:
    """Return each heading that has text below it, with the index of the first line after that text."""
    body_start = _body_start(lines)
    headings = {body_start: Heading(body_start, body_start, _OPENING)} | _headings_by_line(lines)
    return [
        (headings[start], end)
        for start, end in pairwise([*sorted(headings), len(lines)])
        if b"".join(lines[headings[start].end : end]).strip()
    ]


def _parts_of_instruction_file(subject: SubjectFiles) -> list[Piece]:
    """Return the parts of the main file, and then those of each other name that has text of its own.

    An imported file is cut by cutting the line that imports it, because people may read that file too.
    """
    names = {subject.main_file, *filter(is_instruction_file, subject.tree.by_path)}
    parts = []
    for path in sorted(names, key=lambda path: (path != subject.main_file, path)):
        entry = subject.tree.get(path)
        if entry and entry.link is None:
            prefix = "" if path == subject.main_file else f"{path}: "
            parts += [
                evolve(part, text=prefix + part.text) for part in _InstructionText(entry, names).parts()
            ]
    return parts


class _InstructionText:
    """Splits the text of one instruction file at its headings, its imports and its list items."""

    def __init__(self, entry: Entry, names: Collection[str]) -> None:
        """`names` are the instruction file's names. A line that imports one of them is in no part."""
        self._path = entry.path
        self._names = set(names)
        lines = entry.data.splitlines(keepends=True)
        self._source = _without_front_matter(lines)
        self._lines = self._source.split("\n")
        self._sections = _sections(lines)
        self._items = markdown.list_items(self._source)

    def parts(self) -> Iterator[Piece]:
        """Yield the parts in the order of their lines."""
        has_few_headings = len(self._sections) <= _MAX_SECTIONS_TO_SPLIT
        blocks = {item: self._item_name(item) for item in self._items if has_few_headings}
        blocks |= self._import_blocks()
        for heading, end in self._sections:
            inside = {block: name for block, name in blocks.items() if heading.end <= block.start < end}
            parts = list(self._split_section(heading, end, inside))
            is_one_item = (
                len(parts) == len(inside) == 1 and range(parts[0].start or 0, parts[0].end) in self._items
            )
            if not inside or (is_one_item and heading.text != _OPENING):
                parts = [Piece(self._path, heading.start, end, text=heading.text)]
            yield from parts

    def _split_section(self, heading: Heading, end: int, blocks: Mapping[range, str]) -> Iterator[Piece]:
        """Yield a part for each block that has a name, and for each run of text between the blocks."""
        position = heading.end
        for block in [*sorted(blocks, key=lambda block: block.start), range(end, end)]:
            between = [index for index in range(position, block.start) if self._lines[index].strip()]
            only_introduces_block = len(between) == 1 and block and self._lines[between[0]].endswith(":")
            if between and not only_introduces_block:
                yield Piece(self._path, between[0], between[-1] + 1, text=heading.text)
            if name := blocks.get(block):
                yield Piece(self._path, block.start, block.stop, text=name)
            position = block.stop

    def _import_blocks(self) -> dict[range, str]:
        """Map each line that is only an import to the imported path, and each that must stay to no name."""
        imported = set(imports_of(self._source, self._path))
        in_code = {
            index for code in markdown.code_blocks(self._source) for index in range(code.start, code.end)
        }
        blocks = {}
        for index, line in enumerate(self._lines):
            paths = (
                imported.intersection(imports_of(line.strip(), self._path)) if index not in in_code else set()
            )
            item = next((item for item in self._items if index in item), None) if paths else None
            if paths & self._names:
                blocks[item or range(index, index + 1)] = ""
            elif paths and not item and is_import_line(line):
                blocks[range(index, index + 1)] = paths.pop()
        return blocks

    def _item_name(self, item: range) -> str:
        """Return the start of a list item's text."""
        words = " ".join(_LIST_MARKER.sub("", " ".join(self._lines[item.start : item.stop])).split())
        if len(words) <= _MAX_ITEM_NAME_LENGTH:
            return words
        return f"{textwrap.wrap(words, _MAX_ITEM_NAME_LENGTH)[0]}..."


def _body_start(lines: Sequence[bytes]) -> int:
    """Return the index of the first line after the front matter."""
    return frontmatter.split(_with_prefix("", lines)).body_line - 1


def _headings_by_line(lines: Sequence[bytes]) -> dict[int, Heading]:
    """Return the headings below the front matter, by the index of their first line."""
    return {heading.start: heading for heading in markdown.headings(_without_front_matter(lines))}


def _without_front_matter(lines: Sequence[bytes]) -> str:
    """Return a file's text with blank lines in place of its front matter, so that no line moves."""
    body_start = _body_start(lines)
    return "\n" * body_start + _with_prefix("", lines[body_start:])


def _decode_line(line: bytes) -> str:
    return line.decode("utf-8-sig", "replace").rstrip("\r\n")


def make_patch(old: Tree, new: Tree, sources: Mapping[str, str]) -> bytes:
    """Return a patch for `git apply` that adds or edits text files, and deletes regular files.

    `sources` maps each file that differs to its path in the repository.
    """
    paths = [path for path in sorted({*old.by_path, *new.by_path}) if old.get(path) != new.get(path)]
    return b"".join(
        line for path in paths for line in _patch_file(sources[path], old.get(path), new.get(path))
    )


def _patch_file(source: str, before: Entry | None, after: Entry | None) -> Iterator[bytes]:
    """Yield the lines of a patch for the file at `source`. None stands for a file that does not exist."""
    old_name, new_name = _quote_path(f"a/{source}"), _quote_path(f"b/{source}")
    old_data, new_data = (entry.data if entry else b"" for entry in (before, after))
    old_mode, new_mode = ("100755" if entry and entry.executable else "100644" for entry in (before, after))
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if before is None:
        yield f"new file mode {new_mode}\n".encode()
    elif after is None:
        yield f"deleted file mode {old_mode}\nindex {plumbing.blob_id(old_data)}..{'0' * 40}\n".encode()
    elif old_mode != new_mode:
        yield f"old mode {old_mode}\nnew mode {new_mode}\n".encode()
    if after is None and not is_utf8_text(old_data):
        yield b"Binary files %s and /dev/null differ\n" % old_name
    elif old_data != new_data:
        yield b"--- %s\n+++ %s\n" % (
            old_name if before else b"/dev/null",
            new_name if after else b"/dev/null",
        )
        yield from _patch_lines(old_data, new_data)


def _patch_lines(old: bytes, new: bytes) -> Iterator[bytes]:
    """Yield the hunks of a patch for one file, keeping every byte and line end as it is."""
    # Latin-1 maps every byte to one character and back. Git ends a line at a line feed only.
    old_lines, new_lines = (re.findall(r"[^\n]*\n|[^\n]+", data.decode("latin-1")) for data in (old, new))
    for line in linediff.unified(old_lines, new_lines):
        ending = "\n" if line.startswith("@@") else "\n\\ No newline at end of file\n"
        yield (line if line.endswith("\n") else line + ending).encode("latin-1")


def _quote_path(path: str) -> bytes:
    """Write a path as git does in a patch: in quotes and with octal escapes, if it has unusual bytes."""
    raw = path.encode(errors="surrogateescape")
    escaped = re.sub(rb"[^\w./+@=,-]", lambda match: b"\\%03o" % ord(match[0]), raw)
    return raw if escaped == raw else b'"%s"' % escaped
