"""`list`: show every skill and instruction file, its number of cases, and whether it has changed."""

from attrs import frozen

from skilltrial.app.planning import untested
from skilltrial.app.request import CommandRequest
from skilltrial.sources import cases, subjects
from skilltrial.sources.branch import base_status, changes
from skilltrial_core.analysis import refusals
from skilltrial_core.records.refusals import RefusedCase
from skilltrial_core.records.subjects import SubjectKind


@frozen
class ListedSkill:
    """One row of `skilltrial list`."""

    name: str
    path: str
    cases: int  # This includes the refused cases.
    changed: bool
    refused: tuple[RefusedCase, ...] = ()
    other_paths: tuple[str, ...] = ()  # The other names of an instruction file.
    kind: SubjectKind = SubjectKind.SKILL


def list_skills(
    request: CommandRequest, *, only_changed: bool, for_script: bool
) -> tuple[list[ListedSkill], list[SubjectKind]]:
    """Return the rows to show, and the kind of every subject. Warn about what a run could not test.

    With `only_changed` or `for_script`, the list says what to run, so it leaves out instruction files that
    have no cases.
    """
    repo, reporter = request.repo, request.reporter
    all_skills, base = subjects.discover(repo), repo.base(request.settings.base)
    changed = changes.changed_subjects(repo, all_skills, base)
    if all_skills:
        status = base_status.check(repo, base)
        untested.announce_base(status, reporter)
        unrun = untested.rows_for_repository(
            repo, all_skills, changed, status, reporter, only_changed=only_changed
        )
        for row in unrun:
            reporter.warn(f"{row.skill}: {row.reason}")
    rows = []
    for skill in all_skills:
        if only_changed and skill.path not in changed:
            continue
        count, refused = cases.count_with_refusals(repo, skill)
        if (only_changed or for_script) and not (count or skill.needs_cases):
            continue
        for message in refusals.describe_refusals(refused):
            reporter.warn(f"{skill.name}: {message}")
        is_changed, other_paths = skill.path in changed, skill.paths[1:]
        rows.append(
            ListedSkill(skill.name, skill.path, count, is_changed, tuple(refused), other_paths, skill.kind)
        )
    return rows, [skill.kind for skill in all_skills]
