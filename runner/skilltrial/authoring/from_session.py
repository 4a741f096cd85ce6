"""Turn a recorded session of Claude Code into a case for the user to edit.

The case is meant to be committed, so secrets and the paths of the user's machine are removed from it. Each
thing that was left out or changed is listed at the top of the case.
"""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from attrs import frozen

from skilltrial.authoring import secret_scan, session
from skilltrial.authoring.secret_scan import PossibleSecret
from skilltrial.errors import UserError
from skilltrial.masking import SecretMask, is_secret_file
from skilltrial.sources.formats.case_md import sections
from skilltrial.sources.formats.table import OWN_FILE, OWN_FOLDER
from skilltrial.sources.parsing import names
from skilltrial.sources.relpaths import ancestors
from skilltrial.sources.subjects import Subject
from skilltrial.text import one_line
from skilltrial.tree import Tree

_INTRODUCTION = """\
Made from a session of Claude Code. The agent never sees this text, above the first section.

- A secret scanner has read the prompts and `fixture/`. Read them yourself too before you commit them.
- Remove the turns that only corrected the agent: what they asked for belongs in the rubric.
- The arm without the skill gets the prompts too, so they must not name the skill or repeat its advice.
"""
_RUBRIC = """\
## Rubric

<!-- If the agent made a mistake in the session, add an item for what it should have done. -->
- Does what the user asked, correctly and completely.
"""
_AGENT_SKILLS_FOLDER = re.compile(r"(?:^|/)\.(?:claude|agents|codex)/skills/")
_HOME_FOLDER = re.compile(r"(?:/home|/Users|[A-Za-z]:/Users)/[^/]+")
_REDACTED = "REDACTED"


@frozen
class SessionCase:
    """The files of the new case, and a note on each part of the session that was left out or changed."""

    tree: Tree
    left_out: tuple[str, ...]


def draft(file: Path, skill: Subject) -> SessionCase:
    """Build a case from a session. A file that may hold a secret is left out whole, and never edited."""
    recorded = session.read(file)
    cleaner = _SessionCleaner(recorded, _home_folders(file, recorded.folder))
    turns = cleaner.clean_prompts()
    files = cleaner.clean_files(skill)

    body = ""
    for number, turn in enumerate(turns, 1):
        turn = re.sub(r"\r\n?", "\n", turn)
        if not _parses_unchanged(turn):
            turn = _fenced(turn)
            cleaner.notes.append(
                f"turn {number}: put in a code fence, so that it is not read as sections of the case"
            )
        heading = sections.PROMPT if number == 1 else f"Turn {number}"
        body += f"## {heading}\n\n{turn}\n\n"

    notes = cleaner.clean_notes()
    introduction = _INTRODUCTION
    if notes:
        introduction += "\nLeft out or changed:\n\n"
        introduction += "".join(f"- {note.replace('<!--', '<!-')}\n" for note in notes)
    case_file = f"{introduction}\n{body}{_RUBRIC}".encode(errors="replace")
    fixture = {f"{OWN_FOLDER.input_folder}/{path}": data for path, data in files.items()}
    return SessionCase(Tree.of({OWN_FILE: case_file} | fixture), notes)


class _SessionCleaner:
    """Removes secrets and the user's paths from a session, and adds a line to `notes` for each change."""

    def __init__(self, recorded: session.RecordedSession, home_folders: list[str]) -> None:
        self.notes = list(recorded.notes)
        self._session = recorded
        self._home_folders = home_folders
        self._file_secrets = {path: secret_scan.find(data, path) for path, data in recorded.files.items()}
        self._prompt_secrets = [secret_scan.find(text.encode(errors="replace")) for text in recorded.prompts]
        # A secret that was found in one place may also appear where nothing shows that it is a secret.
        values = [
            ("secret", secret.value)
            for secrets in (*self._file_secrets.values(), *self._prompt_secrets)
            for secret in secrets
        ]
        self._mask = SecretMask.of_files([Tree.of(recorded.files)]) | SecretMask.of_settings(values)

    def clean_prompts(self) -> list[str]:
        """Return the prompts with secrets redacted and local paths made relative."""
        turns = []
        for index, prompt in enumerate(self._session.prompts):
            redacted = self._redact(prompt, self._prompt_secrets[index])
            if redacted != prompt:
                self.notes.append(f"turn {index + 1}: a secret was replaced with {_REDACTED}")
            turn = _replace_paths(redacted, [self._session.folder], ".")
            turn = _replace_paths(turn, self._home_folders, "~")
            if turn != redacted:
                self.notes.append(f"turn {index + 1}: a path on your machine was made relative")
            turns.append(turn)
        return turns

    def clean_files(self, skill: Subject) -> dict[str, bytes]:
        """Return the files that may go into the fixture, by their path in it."""
        recorded = self._session
        files: dict[str, bytes] = {}
        for path in sorted({*recorded.files, *recorded.missing}):
            relative = path.removeprefix(f"{recorded.folder.rstrip('/')}/")
            reason = (
                _why_path_is_excluded(path, relative, skill, files)
                or recorded.missing.get(path)
                or self._describe_secret(path)
            )
            if reason:
                self.notes.append(f"{relative}: left out, since {reason}")
            else:
                files[relative] = self._without_home_folders(relative, recorded.files[path])
        return files

    def clean_notes(self) -> tuple[str, ...]:
        """Return the notes, each on one line. A file name in a note may itself hold a secret or a path."""
        return tuple(
            one_line(_replace_paths(self._mask.text(note), self._home_folders, "~")) for note in self.notes
        )

    def _redact(self, prompt: str, secrets: list[PossibleSecret]) -> str:
        """Replace these secrets, and all other known secrets, in a prompt."""
        mask = self._mask | SecretMask.of(("secret", secret.value) for secret in secrets)
        redacted = mask.text(prompt, _REDACTED)
        # The mask ignores short values. Replace those where they are a whole word or follow the option -p.
        for secret in secrets:
            value = re.escape(secret.value)
            redacted = re.sub(rf"(?<!\w){value}(?!\w)|(?<=-p){value}", _REDACTED, redacted)
        return redacted

    def _describe_secret(self, path: str) -> str | None:
        """Say why the file may hold a secret, or return None if none was found."""
        if secrets := self._file_secrets[path]:
            return f"line {secrets[0].line} may hold {secrets[0].kind}"
        file = Tree.of({"file": self._session.files[path]})
        if self._mask.tree(file) != file:
            return "it holds a secret that was found elsewhere in the session"
        return None

    def _without_home_folders(self, name: str, data: bytes) -> bytes:
        """Replace the user's home folder with ~ in a text file, and add a note if it was found."""
        try:
            text = data.decode()
        except UnicodeDecodeError:
            self.notes.append(f"{name}: kept, but it is not text, so check it for secrets yourself")
            return data
        # A home folder with a one-part path, such as /root, could also be a URL route or an XPath in code.
        unambiguous = [folder for folder in self._home_folders if folder.count("/") > 1]
        cleaned = _replace_paths(text, unambiguous, "~").encode()
        if cleaned != data:
            self.notes.append(f"{name}: your home folder was replaced with ~")
        return cleaned


def _home_folders(file: Path, session_folder: str) -> list[str]:
    """Return the user's home folders, on this machine and on the one where the session ran."""
    homes = [Path.home().as_posix()]
    homes += [folder.parent.as_posix() for folder in file.resolve().parents if folder.name == ".claude"]
    if match := _HOME_FOLDER.match(session_folder):
        homes.append(match[0])
    return homes


def _replace_paths(text: str, folders: list[str], replacement: str) -> str:
    """Replace each folder's path wherever it appears whole in the text. Longer paths go first."""
    paths = [folder.rstrip("/") for folder in folders if folder.strip("/")]
    for path in sorted(paths, key=len, reverse=True):
        pattern = re.escape(path)
        if not path.startswith("/"):  # A Windows path may be written with /, \ or an escaped \\.
            pattern = pattern.replace("/", r"[\\/]{1,2}")
        text = re.sub(rf"(?:(?<![\w.-])|(?<=\\n)){pattern}(?![\w-]|\.\w)", replacement, text)
    return text


def _why_path_is_excluded(path: str, relative: str, skill: Subject, kept: Iterable[str]) -> str | None:
    """Say why a file at this path must stay out of the fixture, or return None if it may go in."""
    parts = relative.split("/")
    if relative == path or {"", ".", ".."} & set(parts):
        return session.OUTSIDE_FOLDER
    if is_secret_file(relative):
        return "files with that name usually hold secrets"
    this_skill = rf"/(?:{re.escape(skill.path)}|skills/(?:[^/]+/)?{re.escape(skill.name)})/"
    is_in_a_skill = _AGENT_SKILLS_FOLDER.search(relative) or re.search(this_skill, f"/{relative}")
    if is_in_a_skill or parts[-1].lower() == skill.main_file.lower():
        return "it belongs to a skill, and the arm without the skill must not get it"
    if ".git" in map(str.lower, parts):
        return "it is inside a .git folder"
    kept_names = set(map(names.fold_case, kept))
    if not kept_names.isdisjoint(map(names.fold_case, [relative, *ancestors(relative)])):
        return "its path clashes with that of another file"
    if not relative.isprintable() or len(posixpath.basename(relative).encode()) > 255:
        return "its name is not a valid file name"
    return None


def _parses_unchanged(turn: str) -> bool:
    """Return whether a case.md with this text as its prompt is parsed as exactly that prompt."""
    try:
        parsed = sections.parse(f"## {sections.PROMPT}\n\n{turn}\n\n{_RUBRIC}", OWN_FILE)
    except UserError:
        return False
    return parsed.turns == (turn,) and len(parsed.rubric) == 1


def _fenced(text: str) -> str:
    """Return the text in a code fence that is longer than any run of backticks in it."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}\n{text}\n{fence}"
