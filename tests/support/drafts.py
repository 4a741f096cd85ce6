"""A small skill, and drafted cases for it."""

from skilltrial.sources.cases.drafts import CaseDraft
from skilltrial.tree import Tree
from skilltrial_core.records.provenance import CaseSource

CASES = "tests/skills/branch-name"
BODY = """\
## Format
Start every name with the kind of change, then a slash, then at most four words joined by hyphens.

## Tickets
If the task has a ticket, put its number right after the slash, as in `feat/PROJ-12-search`.
"""
DESCRIPTION = "Use this skill when the user wants a good name for a new git branch."
SKILL = {"skills/branch-name/SKILL.md": f"---\nname: branch-name\ndescription: {DESCRIPTION}\n---\n{BODY}"}


def draft(name, prompt, *, head="", rest="## Rubric\n- Is short.\n", files=None, source=CaseSource.BODY):
    """Return a draft that is graded by a rubric, unless `rest` replaces it."""
    front_matter = f"---\n{head}\n---\n" if head else ""
    case_md = f"{front_matter}## Prompt\n{prompt}\n\n{rest}"
    return CaseDraft(name, Tree.of({"case.md": case_md, **(files or {})}), source, "a-model")


def checked(name, prompt, *, verify='grep -q fix/it "$ANSWER"', solve="echo fix/it", files=None, **options):
    """Return a draft that is graded by a verifier."""
    scripts = {"verifier/verify.sh": verify, "verifier/solve.sh": solve}
    scripts = {path: f"{source}\n" for path, source in scripts.items() if source}
    return draft(name, prompt, rest="", files=scripts | (files or {}), **options)
