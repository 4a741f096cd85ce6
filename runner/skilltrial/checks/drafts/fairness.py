"""Reject a drafted case that gives away its answer or the skill, or that favours the arm with the skill."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from attrs import evolve

from skilltrial.case import Case, SubjectFiles
from skilltrial.checks import leaks
from skilltrial.sources.formats.workspace import skill_copies
from skilltrial.sources.parsing import text
from skilltrial.sources.subjects import Subject
from skilltrial.text import is_text
from skilltrial.tree import Tree

# A case copies the skill if they share this many words in a row. The limit for a file is higher, because it
# may have the same boilerplate as an example in the skill.
_COPIED_WORDS_IN_PROMPT = 8
_COPIED_WORDS_IN_FILE = 20
_MIN_COPIED_WORDS = 6  # A skill that is shorter than this could be repeated by chance.

_ASKS_FOR_A_SKILL = re.compile(
    r"(?i)\b(?:use|using|follow|following|apply|load|invoke|with|per|according to)"
    r" (?:the|your|this|that) (?:\w+ )?skill\b(?![ -](?:level|tree|set|point|check))"
)
_SKILL_LOCATION = re.compile(r"\bSKILL_DIR\b|(?:~|HOME\}?\"?)/\.(?:claude|agents)/skills")


def faults(case: Case, files: Tree, subject: Subject, installed: SubjectFiles) -> Iterator[str]:
    """Yield a reason for each way in which a case is unfair. `files` is the case's own folder."""
    own = with_own_fixture(case)
    for problem in (*leaks.answer_leaks(own), *leaks.skill_leaks(own, subject, lambda: installed.tree)):
        yield problem.message
    yield from _copies_in_files(files, subject, installed)
    yield from _checks_for_the_skill(case, files)
    if not set(words(case.task.arguments or "")) <= set(words(case.task.prompt)):
        yield "Its `arguments` say more than its prompt, and `none` does not get them. Remove them."


def prompt_faults(case: Case, subject: Subject, installed: SubjectFiles) -> Iterator[str]:
    """Yield a reason if what the user says names the skill, or repeats its instructions."""
    said = user_text(case)
    noun = installed.kind.noun
    if mention := _mention_of(subject, installed, said):
        yield (
            f"The prompt names the {noun}, in {text.excerpt(mention)}. "
            f"Write it as a user who does not know that the {noun} exists."
        )
    # The description says what users ask, so a prompt may share its words.
    description = str(subject.document.meta.get("description", ""))
    if copied := _copied_words(said, subject.document.body, _COPIED_WORDS_IN_PROMPT, allowed=description):
        yield (
            f"The prompt repeats the {noun}'s words {text.excerpt(copied)}, so the arm `none` gets them "
            "too. Say what the user wants, and not how to do it."
        )


def with_own_fixture(case: Case) -> Case:
    """Return the case with only the files of its own `fixture/`, which are those that its author wrote."""
    return evolve(case, task=evolve(case.task, fixture=case.task.case_fixture))


def user_text(case: Case) -> str:
    """Return all that the user of a case may say: its prompts, and the brief of its simulated user."""
    return "\n".join([*case.task.turns, case.user.brief if case.user else ""])


def words(source: str) -> list[str]:
    """Return the words of a text, in lower case."""
    return re.findall(r"\w+", source.casefold())


def _mention_of(subject: Subject, installed: SubjectFiles, prompt: str) -> str | None:
    """Return the words with which a prompt refers to the subject, or None.

    The name alone does not count, because a skill is often named after its topic, such as "pdf".
    """
    name = "|".join(re.escape(alias).replace(r"\-", "[- ]") for alias in sorted(subject.aliases))
    file = re.escape(installed.main_file.rpartition("/")[2])
    if not installed.kind.is_invoked:
        found = re.search(rf"(?i)\b{file}\b", prompt)
        return found[0] if found else None
    quote = "[`'\"*]*"
    patterns = [
        rf"(?<![\w-])(?:{name}){quote} skill\b",
        rf"\bskill(?: named| called|:)? {quote}(?:{name})(?![\w-])",
        rf"(?:^|\b(?:use|run|invoke|with) ){quote}[/$](?:{name})(?![\w/-]|\.\w)",
    ]
    description = str(subject.document.meta.get("description", ""))
    # A name that the description has is the skill's topic or tool, which a user may well ask to use.
    if not re.search(rf"(?i)\b(?:{name})\b", description):
        exact = "|".join(map(re.escape, sorted(subject.aliases)))
        patterns.append(rf"\b(?:use|using|invoke|apply|follow) {quote}(?:{exact})(?![\w/-]|\.\w)")
    found = re.search("|".join(patterns), prompt, re.IGNORECASE | re.MULTILINE)
    # A skill that is about writing skills has prompts that rightly speak of skills and their files.
    about = f"{subject.name} {description}"
    if not found and not re.search(r"(?i)(?<!this )\bskills?\b", about):
        found = _ASKS_FOR_A_SKILL.search(prompt) or re.search(rf"(?i)\b{file}\b", prompt)
    found = found or _SKILL_LOCATION.search(prompt)
    return found[0] if found else None


def _word_runs(sequence: Sequence[str], length: int) -> Iterator[tuple[str, ...]]:
    """Yield every run of `length` consecutive words."""
    return (tuple(sequence[start : start + length]) for start in range(len(sequence) - length + 1))


@lru_cache(maxsize=2)  # Every file of every draft is compared with the same text.
def _runs_to_find(original: str, length: int, allowed: str) -> tuple[int, set[tuple[str, ...]]]:
    """Return how many words in a row count as a copy, and each sequence of that length in the original.

    The length is lower for a short original. Sequences that are also in `allowed` are left out.
    """
    original_words = words(original)
    length = max(min(length, len(original_words)), _MIN_COPIED_WORDS)
    return length, set(_word_runs(original_words, length)) - set(_word_runs(words(allowed), length))


def _copied_words(source: str, original: str, length: int, allowed: str = "") -> str | None:
    """Return the first `length` words in a row that a text shares with the original, or None."""
    length, runs = _runs_to_find(original, length, allowed)
    return next((" ".join(run) for run in _word_runs(words(source), length) if run in runs), None)


def _copies_in_files(files: Tree, subject: Subject, installed: SubjectFiles) -> Iterator[str]:
    """Yield a reason for each file that reaches the agent and holds the skill or a passage of it."""
    visible = files.where(lambda entry: entry.path.lower().split("/")[0] not in ("case.md", "verifier"))
    original = skill_copies.OriginalSkill(
        subject.document, subject.aliases, installed.main_file, lambda: installed.tree
    )
    paths = skill_copies.find_copies(visible, original) or [
        entry.path
        for entry in visible.entries
        if is_text(entry.data)
        and _copied_words(entry.data.decode(errors="replace"), subject.document.body, _COPIED_WORDS_IN_FILE)
    ]
    for path in paths:
        yield f"{path} repeats the {installed.kind.noun}, so the arm `none` gets it too. Remove that text."


def _checks_for_the_skill(case: Case, files: Tree) -> Iterator[str]:
    """Yield a reason if a script looks for the installed skill, so that its result can depend on the arm."""
    solution = case.grading.solution
    not_run = {"case.md", f"verifier/{solution.entry}".lower() if solution else ""}
    scripts = {
        entry.path: entry.data.decode(errors="replace")
        for entry in files.entries
        if entry.path.lower() not in not_run and not entry.path.lower().startswith("fixture/")
    }
    scripts["The hard assertion"] = case.grading.hard_assertion or ""
    for name, source in scripts.items():
        reads_skill_use = "TRANSCRIPT" in source and re.search(r"SKILL\\?\.md|\bSkill\b|skills/", source)
        if reads_skill_use or _SKILL_LOCATION.search(source):
            yield f"{name} looks for the skill, which only one arm has. Check the result of the task instead."
