"""Prints the results of the commands that run no trials: `list`, `check`, `doctor` and `clean`.

These commands should start quickly, so this module does not import the report renderers.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import asdict

from skilltrial.console import terminal
from skilltrial.limits import MB
from skilltrial.sources.subjects.subject import count_by_kind
from skilltrial.text import one_line
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.text import plural

if TYPE_CHECKING:
    from skilltrial.app.commands.check import CheckReport
    from skilltrial.app.commands.clean import CleanReport
    from skilltrial.app.commands.doctor import DoctorCheck
    from skilltrial.app.commands.listing import ListedSkill
    from skilltrial.checks.finding import CheckFinding

_MAX_CASES_NAMED = 5


def show_skills(
    skills: Sequence["ListedSkill"], all_kinds: Sequence[SubjectKind], root: Path, *, as_json: bool
) -> None:
    """Print the listed subjects. `all_kinds` has the kind of each subject at `root`, listed or not."""
    if as_json:
        rows_as_json = [
            asdict(skill, filter=lambda field, value: value != () and field.name != "kind")
            for skill in skills
        ]
        terminal.show_json(rows_as_json)
    elif not all_kinds:
        terminal.show(f"There are no skills: {root} has no folder with a SKILL.md.")
    elif not skills:
        terminal.show(f"No skill has changed. The repository has {count_by_kind(all_kinds)}.")
    else:
        with_cases = sum(bool(skill.cases) for skill in skills)
        changed = sum(skill.changed for skill in skills)
        terminal.show(
            f"{count_by_kind(skill.kind for skill in skills)}, {with_cases} with cases, {changed} changed\n"
        )
        rows = [["name", "cases", "changed", "path"]]
        for skill in skills:
            cases = f"{skill.cases} ({len(skill.refused)} refused)" if skill.refused else str(skill.cases)
            paths = ", ".join([skill.path, *skill.other_paths])
            rows.append([skill.name, cases, "yes" if skill.changed else "no", paths])
        terminal.show_table(rows)


def show_check(report: "CheckReport", *, as_json: bool) -> None:
    """Print each error and warning that `check` found, and then the totals."""
    if as_json:
        terminal.show_json(asdict(report, filter=lambda field, _: field.name != "kinds"))
        return
    for (level, message), cases in _cases_by_message(report.findings).items():
        line = f"{level}: {one_line(message)}"
        if cases:
            more = f" and {len(cases) - _MAX_CASES_NAMED} more" if len(cases) > _MAX_CASES_NAMED else ""
            line += f" [case {', '.join(cases[:_MAX_CASES_NAMED])}{more}]"
        terminal.show(line, "bad" if level == "error" else None)
    totals = (
        f"{count_by_kind(report.kinds)}, {plural(report.cases, 'case')}, "
        f"{plural(report.errors, 'error')}, {plural(report.warnings, 'warning')}"
    )
    if report.refused:
        totals += f"; {plural(report.refused, 'more case')} refused"
    terminal.show(totals, "heading")


def _cases_by_message(findings: Sequence["CheckFinding"]) -> dict[tuple[str, str], list[str]]:
    """Group findings by level and message, with the cases that the message does not name itself."""
    groups: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        cases = groups.setdefault((finding.level, finding.message), [])
        if finding.case is None or finding.case in cases:
            continue
        if f"/{finding.case}/" not in finding.message:
            cases.append(finding.case)
    return groups


def show_doctor(checks: Sequence["DoctorCheck"], *, as_json: bool) -> None:
    """Print a row for each check of the machine's set-up."""
    if as_json:
        terminal.show_json({"format": 1, "checks": [asdict(check) for check in checks]})
    else:
        rows = [["ok" if check.ok else "FAILED", check.name, check.detail] for check in checks]
        terminal.show_table(rows, has_header=False)


def show_clean(report: "CleanReport", *, preview: bool, as_json: bool) -> None:
    """Print what the trial store keeps, and what was removed or, in a `preview`, would be removed."""
    kept_bytes = sum(entry.size for entry in report.kept)
    removed_bytes = sum(entry.size for entry in report.dropped)
    if as_json:
        terminal.show_json(
            {
                "format": 1,
                "store": str(report.store),
                "dry_run": preview,
                "kept": {"trials": len(report.kept), "bytes": kept_bytes},
                "removed": {"trials": len(report.dropped), "bytes": removed_bytes},
                "docker": report.docker or None,
            }
        )
        return
    rows = [["store", str(report.store)]]
    removed_label = "would remove" if preview else "removed"
    for label, entries, size in (
        ("kept", report.kept, kept_bytes),
        (removed_label, report.dropped, removed_bytes),
    ):
        oldest = f", the oldest {plural(entries[-1].age.days, 'day')} old" if entries else ""
        rows.append([label, f"{plural(len(entries), 'trial')}, {size / MB:,.1f} MB{oldest}"])
    if report.docker:
        rows.append(["from Docker", ", ".join(f"{count} {kind}" for kind, count in report.docker.items())])
    terminal.show_table(rows, has_header=False)
