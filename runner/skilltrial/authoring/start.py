"""Write what `init` makes without an author: the starter case, a case from a session, and a Dockerfile."""

from pathlib import Path

from attrs import evolve

from skilltrial.authoring import from_session, recipe, report
from skilltrial.authoring.cases.trigger_set import description_of
from skilltrial.authoring.report import SavedCase, SkillReport
from skilltrial.authoring.saving import CaseFolder
from skilltrial.engine.preflight import STARTER_PROMPT
from skilltrial.sources import cases
from skilltrial.sources.cases import locations
from skilltrial.sources.formats.table import OWN_FILE
from skilltrial.sources.formats.workspace.shared_environment import DOCKERFILE
from skilltrial.sources.repository import Repository
from skilltrial.sources.requirements.scan import find_requirements
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Tree

_STARTER = """\
A starter case. The agent never sees this text, above the first section.

- Replace the prompt with a real request, in a user's words. The arm without the skill gets it too, so
  do not name the skill or repeat its advice.
- Make each rubric item one thing that can be seen in the answer or in the files.
- Put files for the agent in `fixture/`, beside this file.
- Where a script can tell success, add `verifier/verify.sh` (exit 0 is success), and
  `verifier/solve.sh`, a reference solution with which `skilltrial check` tests it.

## Prompt

{prompt}

Area: {area}

## Rubric

- Carries the task out, and does not only describe how one might.
- The result is correct, and complete enough to use as it is.
"""


def write_starter(repo: Repository, skill: Subject) -> SkillReport:
    """Write the starter case, and a Dockerfile if the skill needs one."""
    case = _save(repo, skill, "starter", report.TEMPLATE, starter(skill))
    return evolve(write_dockerfile(repo, skill), kept=(case,))


def unedited_starters(repo: Repository, skill: Subject) -> list[str]:
    """Return the folders of the skill's starter cases that still have the placeholder prompt."""
    folder = cases.default_folder(skill)
    return [
        f"{folder}/{file.parent.name}"
        for file in sorted((repo.root / folder).glob(f"starter*/{OWN_FILE}"))
        if file.is_file() and STARTER_PROMPT.encode() in file.read_bytes()
    ]


def write_session(repo: Repository, skill: Subject, file: Path) -> SkillReport:
    """Write a case that is made from a session file of Claude Code."""
    drafted = from_session.draft(file, skill)
    case = _save(repo, skill, "session", report.SESSION, drafted.tree)
    return evolve(write_dockerfile(repo, skill), kept=(case,), left_out=drafted.left_out)


def write_dockerfile(repo: Repository, skill: Subject) -> SkillReport:
    """Write a Dockerfile for the skill's cases if they need one and have none."""
    source = missing_dockerfile(repo, skill)
    path = CaseFolder(repo, skill).add_file(DOCKERFILE, source.encode()) if source else None
    return SkillReport(skill=skill.name, path=skill.path, kind=skill.kind, dockerfile=path)


def missing_dockerfile(repo: Repository, skill: Subject) -> str | None:
    """Return the text of a Dockerfile for the skill's cases, if they need one and have none."""
    homes = [repo.root / home for home in locations.folders_in_tests(repo, skill)]
    if any(file.name.lower() == DOCKERFILE.lower() for home in homes for file in home.glob("*")):
        return None
    return recipe.dockerfile(find_requirements(skill.load_files(repo).tree, skill.main_file))


def _save(repo: Repository, skill: Subject, name: str, source: str, tree: Tree) -> SavedCase:
    """Save one case that no author wrote."""
    path = CaseFolder(repo, skill).add_case(name, tree)
    return SavedCase(name=path.rpartition("/")[2], source=source, path=path)


def starter(skill: Subject) -> Tree:
    """Return the files of the starter case, which is a template for the user to fill in."""
    # The first sentence of a description says what the skill is for. The rest often says how to do the
    # task, which the arm `none` must not learn.
    first_sentence = description_of(skill).partition(". ")[0]
    area = first_sentence[:200].replace("<!--", "") or skill.name.replace("-", " ")
    return Tree.of({OWN_FILE: _STARTER.format(prompt=STARTER_PROMPT, area=area).encode(errors="replace")})
