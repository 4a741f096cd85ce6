"""Let an author write cases whose workspace is the user's repository, and pin their commit."""

import json

import yaml
from attrs import evolve

from skilltrial import limits
from skilltrial.case import Case, Environment, Grading, Task
from skilltrial.errors import UserError
from skilltrial.masking import is_secret_file
from skilltrial.sources.cases import checkout, drafts
from skilltrial.sources.cases.drafts import CaseDraft
from skilltrial.sources.parsing import frontmatter, models, text
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Tree

_FALSE = ("", "false", "no", "off", "null", "~")


def belongs_to_the_project(subject: Subject) -> bool:
    """Return whether agents load the subject when they work on this repository.

    That is true of an instruction file, and of a skill in an agent's own folder, such as `.claude/skills`.
    """
    in_agent_folder = any(name.startswith(".") for name in subject.path.split("/")[:-1])
    return in_agent_folder or not subject.kind.is_invoked


def files_for_author(repo: Repository, subject: Subject) -> Tree:
    """Return the files that a case with `repository` gets. They hold no case and no version of the subject.

    The author's copy is held in memory. If it would be too large, it has only the files nearest to the root.
    """
    task = Task(("",), environment=Environment(repository=True))
    case = checkout.add_to_case(repo, subject, Case("", subject.path, task, Grading()))
    files = case.task.environment.checkout
    assert files
    paths = sorted(
        (path for path in files.paths if not is_secret_file(path)), key=lambda path: path.count("/")
    )
    sizes = files.sizes(paths[: limits.FIXTURE_FILES])
    chosen, room = [], limits.FIXTURE_BYTES
    for path, size in zip(paths, sizes, strict=False):
        if size <= min(room, limits.DOCUMENT_BYTES):
            chosen.append(path)
            room -= size
    return files.read(chosen)


def with_pinned_commit(draft: CaseDraft, repo: Repository) -> CaseDraft:
    """Return the draft with its key `repository` set to the base commit, if it has that key.

    A ref that the author chose is replaced too, because the author saw no other commit. If the draft cannot
    be read or there is no base commit, it is returned as it is, and the checks reject it later.
    """
    main = drafts.case_file(draft.files)
    if main is None:
        return draft
    try:
        document = frontmatter.split(text.decode(main.data, main.path))
        frontmatter.load_strict(document, main.path)  # This enforces the limits on size and nesting.
        head = document.head or ""
        if (value := _repository_value(head)) is None:
            return draft
        commit = json.dumps(checkout.pin(repo))
    except UserError:
        return draft
    head = head[: value.start_mark.index] + commit + head[value.end_mark.index :]
    pinned = evolve(main, data=f"---\n{head}---\n{document.body}".encode())
    return evolve(draft, files=draft.files | Tree([pinned]))


def _repository_value(head: str) -> yaml.ScalarNode | None:
    """Return the value of `repository` in front matter, or None if it does not ask for the repository."""
    try:
        mapping = yaml.compose(head, Loader=yaml.SafeLoader)
    except yaml.YAMLError:
        return None
    for key, value in mapping.value if isinstance(mapping, yaml.MappingNode) else ():
        if models.normalize_key(str(key.value)) == "repository" and isinstance(value, yaml.ScalarNode):
            return None if value.value.lower() in _FALSE else value
    return None
