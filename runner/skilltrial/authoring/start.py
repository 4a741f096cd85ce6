"""Write what `init` makes without an author: the starter case, a case from a session, and a Dockerfile."""

from pathlib import Path

from skilltrial.authoring import from_session, recipe, report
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
    return SkillReport(
        skill=skill.name,
        path=skill.path,
        kind=skill.kind,
        kept=(case,),
        dockerfile=_add_dockerfile(repo, skill),
    )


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
    dockerfile = _add_dockerfile(repo, skill)
    return SkillReport(
        skill=skill.name,
        path=skill.path,
        kind=skill.kind,
        kept=(case,),
        dockerfile=dockerfile,
        left_out=drafted.left_out,
    )


def write_dockerfile(repo: Repository, skill: Subject) -> SkillReport:
    """Write only the Dockerfile, and no case."""
    return SkillReport(
        skill=skill.name, path=skill.path, kind=skill.kind, dockerfile=_add_dockerfile(repo, skill)
    )


def missing_dockerfile(repo: Repository, skill: Subject) -> str | None:
    """Return the text of a Dockerfile for the skill's cases, if they need one and have none."""
    homes = [repo.root / home for home in locations.folders_in_tests(repo, skill)]
    if any(file.name.lower() == DOCKERFILE.lower() for home in homes for file in home.glob("*")):
        return None
    return recipe.dockerfile(find_requirements(skill.load_files(repo).tree, skill.main_file))


def _add_dockerfile(repo: Repository, skill: Subject) -> str | None:
    """Write a Dockerfile for the skill's cases if they need one and have none. Return its path."""
    source = missing_dockerfile(repo, skill)
    return CaseFolder(repo, skill).add_file(DOCKERFILE, source.encode()) if source else None


def _save(repo: Repository, skill: Subject, name: str, source: str, tree: Tree) -> SavedCase:
    """Save one case that no author wrote."""
    path = CaseFolder(repo, skill).add_case(name, tree)
    return SavedCase(name=path.rpartition("/")[2], source=source, path=path)


def starter(skill: Subject) -> Tree:
    """Return the files of the starter case, which is a template for the user to fill in."""
    description = skill.document.meta.get("description")
    area = " ".join(description.split()) if isinstance(description, str) else ""
    # Its first sentence says what the skill is for. The rest often says how, which `none` must not learn.
    area = area.partition(". ")[0][:200].replace("<!--", "") or skill.name.replace("-", " ")
    return Tree.of({OWN_FILE: _STARTER.format(prompt=STARTER_PROMPT, area=area).encode(errors="replace")})
