"""Remove copies of the skill under test from the files that every arm gets.

Such a copy would give the skill to the `none` arm, which must run without it.
"""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Collection, Sequence

from attrs import evolve, frozen

from skilltrial import limits
from skilltrial.case import SKILL_FILE, Case, SubjectFiles
from skilltrial.sources.parsing import frontmatter, names, text
from skilltrial.sources.relpaths import ancestors, join, parent
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.subjects import SubjectKind

# A skill body with fewer characters than this could be in another file by chance.
MIN_DISTINCTIVE_LENGTH = 40


@frozen
class OriginalSkill:
    """The skill whose copies are to be found."""

    document: frontmatter.ParsedDocument
    aliases: Collection[str]
    main_file: str  # The path among its files of the one that holds the instructions.
    tree: Callable[[], Tree]  # This loads the skill's files, which is slow and seldom needed.


def is_skill_file(path: str) -> bool:
    """Decide whether a path is a `SKILL.md`, in any letter case."""
    return posixpath.basename(path).lower() == SKILL_FILE.lower()


def _parse_document(entry: Entry) -> frontmatter.ParsedDocument:
    """Split a file into front matter and body, tolerating invalid text."""
    return frontmatter.parse(text.decode(entry.data[: limits.DOCUMENT_BYTES], entry.path, lenient=True))


def find_copies(tree: Tree, original: OriginalSkill) -> list[str]:
    """Return the files and folders of a tree that are copies of the skill, in this or another version.

    A copy is a file with the skill's body, or the folder of a SKILL.md with the skill's body or name.
    """
    if not tree:
        return []
    skill = original.document
    words = skill.body.split()
    is_distinctive = len(skill.body) >= MIN_DISTINCTIVE_LENGTH
    aliases = set(map(names.fold_case, original.aliases))
    last_word = words[-1].encode(errors="replace") if words else b"\0"
    main_file = original.main_file.lower()
    copies = set()
    for entry in tree.entries:
        is_main_file = is_skill_file(main_file) and is_skill_file(entry.path)
        # Most files can be ruled out by their size or one word, without parsing them.
        if not is_main_file and (len(entry.data) > 2 * len(skill.body) + 8192 or last_word not in entry.data):
            continue
        document = _parse_document(entry)
        has_same_meta = bool(skill.meta) and document.meta == skill.meta
        is_same = document.body.split() == words and (is_distinctive or has_same_meta)
        its_names = {str(document.meta.get("name")), posixpath.basename(parent(entry.path))}
        if is_main_file and (is_same or not aliases.isdisjoint(map(names.fold_case, its_names))):
            copies.add(parent(entry.path))
        elif is_same:
            copies.add(entry.path)
    if "." in copies:  # The copy is mixed with the task's own files, which must stay.
        copies.remove(".")
        skill_files = {(entry.path, entry.data) for entry in original.tree().entries}
        for entry in tree.entries:
            if (entry.path, entry.data) in skill_files or entry.path.lower() == main_file:
                copies.add(entry.path)
    return sorted(copies)


def find_quotations(tree: Tree, original: OriginalSkill) -> list[str]:
    """Return the files of a tree that have the skill's whole body among other text."""
    if len(original.document.body) < MIN_DISTINCTIVE_LENGTH:
        return []
    body = b" ".join(original.document.body.encode(errors="replace").split())
    return [entry.path for entry in tree.entries if body and body in b" ".join(entry.data.split())]


def without_paths(tree: Tree, paths: Sequence[str]) -> Tree:
    """Return a tree without these files and folders."""
    removed = set(paths)
    return tree.where(lambda entry: removed.isdisjoint((entry.path, *ancestors(entry.path))))


def without_paths_in_build(context: Tree, paths: Sequence[str]) -> Tree:
    """Return a build context without these files and folders.

    A path that a COPY or ADD line names is kept but emptied, because the build fails if its source is
    missing.
    """
    kept = without_paths(context, paths)
    dockerfile = context.get("Dockerfile")
    source = dockerfile.data.decode(errors="replace").replace("\\\n", " ") if dockerfile else ""
    copied = " ".join(re.findall(r"(?im)^[ \t]*(?:COPY|ADD)[ \t].*", source))
    patterns = {posixpath.normpath(word).lstrip("/") for word in re.findall(r"[^\s\"',\[\]]+", copied)}
    removed_files = {entry.path for entry in context.entries} - {entry.path for entry in kept.entries}
    remaining = {folder for entry in kept.entries for folder in ancestors(entry.path)}
    removed_folders = {folder for path in removed_files for folder in ancestors(path)} - remaining

    def is_copied(path: str) -> bool:
        """Decide whether a COPY or ADD line names this path."""
        return any(
            pattern.count("/") == path.count("/") and fnmatch.fnmatchcase(path, pattern)
            for pattern in patterns
        )

    placeholders = [
        *filter(is_copied, removed_files),
        *(join(folder, ".keep") for folder in filter(is_copied, removed_folders)),
    ]
    return kept | Tree(map(Entry, placeholders))


def remove_from_case(case: Case, original: OriginalSkill) -> Case:
    """Remove copies of the skill from a case's image, companion skills and fixture, and note each removal.

    They are removed on every arm, so that the installed skill is the only difference between arms.
    """
    notes = list(case.notes)
    noun = (SubjectKind.SKILL if is_skill_file(original.main_file) else SubjectKind.INSTRUCTION_FILE).noun

    def clean(tree: Tree, where: str, remove: Callable[[Tree, Sequence[str]], Tree] = without_paths) -> Tree:
        """Return a tree without its copies of the skill, and add a note if it had any."""
        copies = find_copies(tree, original)
        if not copies:
            return tree
        notes.append(
            f"copies of the {noun} are left out of {where}, so that the `none` arm does not get "
            f"the {noun}: {', '.join(copies)}"
        )
        return remove(tree, copies)

    task = case.task
    environment = task.environment
    if environment.build:
        environment = evolve(environment, build=clean(environment.build, "the image", without_paths_in_build))
    companions = []
    for companion in task.companions:
        cleaned = clean(companion.supporting_files, f"the companion {companion.name}")
        companions.append(companion.with_supporting_files(cleaned))
    fixture = clean(task.fixture, "the fixture")
    task = evolve(task, fixture=fixture, environment=environment, companions=tuple(companions))
    return evolve(case, task=task, notes=tuple(notes))


def remove_external_skill_from_case(case: Case, skill: SubjectFiles) -> Case:
    """Remove from a case the copies of a skill that comes from outside the repository."""
    document = _parse_document(skill.main_entry or Entry(skill.main_file))
    return remove_from_case(case, OriginalSkill(document, {skill.name}, skill.main_file, lambda: skill.tree))
