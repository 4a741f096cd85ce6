"""Parse the text of a `case.md`: its front matter and its sections."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from attrs import Factory, define, fields, frozen

from skilltrial.errors import UserError
from skilltrial.mcp_servers import AnyMcpServer
from skilltrial.sources.parsing import frontmatter, markdown, models, text, values
from skilltrial.sources.parsing.markdown import Line, LineKind
from skilltrial.sources.parsing.models import StrictModel, UnsupportedError
from skilltrial_core.records.provenance import CaseSource, KeptAs, Provenance

SECTIONS = ("Prompt", "Rubric", "Expected", "Hard assertion", "User")
PROMPT, RUBRIC, EXPECTED, HARD_ASSERTION, USER = SECTIONS
_MAX_USER_TURNS = 50
_SPEAKER_HEADING = re.compile(r"^ {0,3}#+ *\W*(user|assistant|agent|system)\W*$", re.I)
_TITLE_ALIASES = {"hard assertions": HARD_ASSERTION, "expected output": EXPECTED, "turn 1": PROMPT}
_SHELL_LANGUAGES = ("", "sh", "bash", "shell")
_HEADING = re.compile(r" {0,3}(#{1,6})([ \t\xa0]*)(.*)")


def _parse_env(value: Any, where: str) -> tuple[tuple[str, str], ...]:
    """Parse the `env` key. The variables are sorted, so their order does not change the case's digest."""
    variables = values.parse_variables(value, where)
    if name := next((name for name, _ in variables if name in values.RESERVED_VARIABLES), None):
        raise UserError(f"{where} has {name}, which skilltrial sets itself; remove it")
    return tuple(sorted(variables))


def _parse_mcp(value: Any, where: str) -> tuple[AnyMcpServer, ...]:
    """Parse the `mcp` key. Few cases have it, so its parser is imported only here."""
    from skilltrial.sources.formats.mcp import server_table

    return server_table.parse_servers(value, where)


def _parse_user_turns(value: Any, where: str) -> int:
    """Parse the `user_turns` key, which limits the simulated user's replies."""
    if type(value) is not int or not 1 <= value <= _MAX_USER_TURNS:
        raise UserError(f"{where} must be a whole number from 1 to {_MAX_USER_TURNS}")
    return value


def _parse_arguments(value: Any, where: str) -> str:
    """Parse the `arguments` key: the text after the name of the skill, or a list of arguments."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int | float) for item in items):
        raise UserError(f"{where} must be text, or a list of texts")
    words = [item if isinstance(item, str) else json.dumps(item) for item in items]
    return shlex.join(words) if isinstance(value, list) else words[0].strip()


def _parse_repository(value: Any, where: str) -> bool | str:
    """Parse the `repository` key. A commit or a tag may look like a number."""
    if isinstance(value, bool):
        return value
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise UserError(f"{where} must be true, or a commit, tag or branch")
    return str(value).strip()


@frozen(kw_only=True)
class FrontMatter(StrictModel):
    """The settings in the front matter of a `case.md`."""

    HARMLESS = ("description", "tags", "author")
    timeout: Annotated[float, values.parse_seconds] | None = None
    image: Annotated[str, values.parse_image] | None = None
    network: Annotated[tuple[str, ...], values.parse_hosts] = ()
    skills: Annotated[tuple[str, ...], values.parse_names] = ()
    env: Annotated[tuple[tuple[str, str], ...], _parse_env] = ()
    user_turns: Annotated[int, _parse_user_turns] | None = None
    mcp: Annotated[tuple[AnyMcpServer, ...], _parse_mcp] = ()
    arguments: Annotated[str, _parse_arguments] | None = None
    repository: Annotated[bool | str, _parse_repository] = False
    source: Literal["description", "body", "converted"] | None = None
    written_by: str | None = None
    kept_as: Literal["hard", "guard"] | None = None
    overdoing: bool = False
    sections: tuple[str, ...] = ()

    @property
    def provenance(self) -> Provenance | None:
        """Return what the front matter says about how the case was made, or None if it says nothing."""
        provenance = Provenance(
            source=CaseSource(self.source) if self.source else None,
            written_by=self.written_by,
            kept_as=KeptAs(self.kept_as) if self.kept_as else None,
            overdoing=self.overdoing,
            sections=self.sections,
        )
        return None if provenance == Provenance() else provenance


@frozen
class CaseText:
    """The parsed content of a `case.md`."""

    turns: tuple[str, ...]
    rubric: tuple[str, ...]
    expected: str | None
    hard_assertion: str | None
    settings: FrontMatter
    user: str | None = None
    notes: tuple[str, ...] = ()


@define
class _Section:
    """The lines under one section heading."""

    number: int  # The line number of the heading.
    lines: list[Line] = Factory(list)

    @property
    def text(self) -> str:
        """Return the section's text, without blank lines around it."""
        return "\n".join(line.text for line in self.lines).lstrip("\n").rstrip()

    @property
    def uncommented(self) -> list[Line]:
        """Return the section's lines, except those in HTML comments."""
        comment_lines = {line.number for comment in markdown.comments(self.lines) for line in comment}
        return [line for line in self.lines if line.number not in comment_lines]


def parse(source: str, origin: str) -> CaseText:
    """Parse the text of a `case.md`. `origin` is the file's path, for error messages."""
    document = frontmatter.split(source)
    settings = parse_front_matter(document, origin)
    sections = _split_sections(markdown.lines(document.body, document.body_line), origin)
    if PROMPT not in sections:
        raise UserError(f'{origin}: the case has no prompt; add a "## Prompt" section with the request')
    for title, section in sections.items():
        if not section.text:
            advice = "write what the agent is asked" if title == PROMPT else "fill it in, or remove it"
            raise UserError(f'{origin}:{section.number}: "## {title}" is empty; {advice}')
    turns = [section.text for title, section in sections.items() if title == PROMPT or title not in SECTIONS]
    return CaseText(
        tuple(turns),
        tuple(markdown.items(sections[RUBRIC].uncommented)) if RUBRIC in sections else (),
        sections[EXPECTED].text if EXPECTED in sections else None,
        _hard_assertion_script(sections[HARD_ASSERTION], origin) if HARD_ASSERTION in sections else None,
        settings,
        _user_brief(sections, settings, origin),
        _warn_about_user_heading(sections),
    )


def _user_brief(sections: dict[str, _Section], settings: FrontMatter, origin: str) -> str | None:
    """Return the instructions for the simulated user from the "## User" section, or None if there is none."""
    if USER not in sections:
        if settings.user_turns is not None:
            raise UserError(f'{origin}: the case sets `user_turns` but has no user; add a "## User" section')
        return None
    if not (brief := "\n".join(line.text for line in sections[USER].uncommented).strip()):
        raise UserError(f'{origin}:{sections[USER].number}: "## User" is empty; fill it in, or remove it')
    return brief


def _warn_about_user_heading(sections: dict[str, _Section]) -> tuple[str, ...]:
    """Return a warning if a heading such as "### User" was probably meant to be "## User".

    If another speaker has a heading too, the prompt is probably quoting a chat, and there is no warning.
    """
    lines = [line for section in sections.values() for line in section.lines if line.kind is LineKind.TEXT]
    speakers = {
        match[1].lower(): line.number for line in lines if (match := _SPEAKER_HEADING.match(line.text))
    }
    if USER in sections or list(speakers) != ["user"]:
        return ()
    return (
        f"the heading in line {speakers['user']} is read as plain text; "
        'for a simulated user, write "## User"',
    )


def parse_front_matter(document: frontmatter.SplitDocument, origin: str) -> FrontMatter:
    """Parse the front matter of a `case.md`.

    An unknown key is an error and not a refusal, because in skilltrial's own format it must be a mistake.
    """
    data = frontmatter.load_strict(document, origin)
    values.parse_mapping(data, f"{origin}:1: the front matter")
    try:
        return models.parse(FrontMatter, data or {}, origin)
    except UnsupportedError as error:
        head, key = document.head or "", error.key or ""
        key_match = re.search(rf"(?im)^[ \t]*[\"']?{re.escape(key)}[\"']?[ \t]*:", head)
        lines_before = head.count("\n", 0, key_match.start()) if key_match else 0
        location = f"{origin}:{document.head_line + lines_before}"
        known = [field.name for field in fields(FrontMatter)]
        if models.normalize_key(key) in map(models.normalize_key, known):
            raise UserError(f"{location}: {error.reason}") from None
        advice = text.suggest(key, known, f"the keys are {', '.join([*known, *FrontMatter.HARMLESS])}")
        raise UserError(f"{location}: unknown key {text.excerpt(key)}; {advice}") from None


def _canonical_title(heading: str) -> str | None:
    """Return the section title that a heading means, such as "Rubric" or "Turn 2", or None for any other."""
    words = " ".join(heading.strip("#*_:` \t\xa0").lower().replace("-", " ").replace("_", " ").split())
    known = {title.lower(): title for title in SECTIONS} | _TITLE_ALIASES
    if turn := re.fullmatch(r"(?:turn|prompt) ?(\d{1,3})", words):
        words = f"turn {int(turn[1])}"
        return known.get(words, words.capitalize())
    return known.get(words)


def _lines_with_titles(lines: list[Line], origin: str) -> Iterator[tuple[Line, str | None]]:
    """Yield each line with the title of the section that it starts, or with None if it starts none.

    A heading that is almost a section heading raises `UserError`. Read as plain text, it could put the rubric
    into the agent's prompt.
    """
    commented_out = {
        line.number
        for comment in markdown.comments(lines)
        if any(re.match(r"(<!--)?\s*## ", line.text) for line in comment)
        for line in comment
    }
    lines = [line for line in lines if line.number not in commented_out]
    underline = None
    for line, next_line in zip(lines, [*lines[1:], None], strict=False):
        match = _HEADING.fullmatch(line.text) if line.kind is LineKind.TEXT else None
        location = f"{origin}:{line.number}"
        if line is underline:
            continue
        title = _canonical_title(match[3] if match else line.text) if line.kind is LineKind.TEXT else None
        if title == USER and not (match and match[1] == "##" and match[2]):
            yield line, None  # A prompt may quote a chat under headings such as "### User".
        elif match and title:
            if match[1] != "##":
                raise UserError(
                    f'{location}: a section heading starts with two #; write "## {title}", '
                    "or put this line in a code block"
                )
            yield line, title
        elif match and match[1] == "##" and match[2]:
            fallback = f"the sections are {', '.join(SECTIONS)} and Turn 2; use ### for other headings"
            heading = match[3].strip("# \t")
            advice = text.suggest(heading, SECTIONS, fallback)
            raise UserError(f"{location}: unknown section {text.excerpt(heading)}; {advice}")
        elif next_line and re.fullmatch(r"-{2,}\s*", next_line.text) and title:
            underline = next_line
            yield line, title
        else:
            yield line, None


def _split_sections(lines: list[Line], origin: str) -> dict[str, _Section]:
    """Group the lines by section title. Raise `UserError` for a repeated section or a misnumbered turn."""
    if fence := markdown.unclosed_fence(lines):
        raise UserError(f"{origin}:{fence.number}: this code fence is never closed; close it")
    sections: dict[str, _Section] = {}
    current = _Section(0)  # Text above the first section, such as a title, is ignored.
    turns = 0
    for line, title in _lines_with_titles(lines, origin):
        if title is None:
            current.lines.append(line)
            continue
        if title == PROMPT or title not in SECTIONS:
            turns += 1
            expected_title = PROMPT if turns == 1 else f"Turn {turns}"
            if title != expected_title:
                raise UserError(
                    f"{origin}:{line.number}: this heading starts message {turns} of the user; "
                    f'rename it to "## {expected_title}"'
                )
        if title in sections:
            raise UserError(f'{origin}:{line.number}: this is a second "## {title}"; merge it into the first')
        current = sections[title] = _Section(line.number)
    return sections


def _hard_assertion_script(section: _Section, origin: str) -> str:
    """Return the shell script of a "## Hard assertion" section. Each of several code blocks must pass."""
    blocks: list[list[str]] = []
    for line in section.uncommented:
        if line.kind is LineKind.OPENING:
            if line.language not in _SHELL_LANGUAGES:
                raise UserError(
                    f"{origin}:{line.number}: a hard assertion must be shell, "
                    f"not {text.excerpt(line.language)}; call that program from a ```sh block"
                )
            blocks.append([])
        elif line.kind is LineKind.CODE:
            blocks[-1].append(line.text)
    scripts = [script for block in blocks if (script := textwrap.dedent("\n".join(block)).strip())]
    if not scripts and (inline := re.fullmatch(r"`([^`\n]+)`", section.text.strip())):
        scripts = [inline[1]]
    if not scripts:
        raise UserError(
            f"{origin}:{section.number}: the hard assertion has no command; put one in a ```sh block"
        )
    if len(scripts) == 1:
        return f"{scripts[0]}\n"
    return "".join(f"(\n{script}\n)\n" for script in scripts)
