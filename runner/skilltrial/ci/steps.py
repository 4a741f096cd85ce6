"""Carry out `ci plan`, `ci run` and `ci report`, and pass their results to GitHub Actions."""

import json
import os
from functools import partial
from pathlib import Path

from skilltrial.app.planning import untested
from skilltrial.app.run_results import RunResults
from skilltrial.app.workflow import job, report
from skilltrial.app.workflow.event import WorkflowEvent
from skilltrial.app.workflow.plan import WorkflowFolders, WorkflowPlan, job_matrix
from skilltrial.ci import comment, event, without_secrets
from skilltrial.console import output, terminal
from skilltrial.console.reporter import TerminalReporter
from skilltrial.errors import ExitCode, UserError
from skilltrial.files import write_atomically
from skilltrial.github import GitHubClient, client_for_workflow
from skilltrial.reports import ownership
from skilltrial.reports.folder import load_document
from skilltrial.sources.parsing.markdown import LineKind
from skilltrial.sources.parsing.markdown import lines as markdown_lines
from skilltrial.sources.repository import Repository
from skilltrial_core.records import codec

_FAILURE_SUMMARY = "## skilltrial\n\n**No verdict:** the workflow failed. See its log.\n"


def publish_plan(folders: WorkflowFolders, plan: WorkflowPlan, *, as_json: bool) -> None:
    """Save the plan for the later jobs, set the outputs of the workflow step, and print the plan."""
    ownership.require_writable([folders.plan], option="--dir")
    write_atomically(folders.plan, codec.dumps(plan))
    matrix = job_matrix(plan)
    outputs = {
        "matrix": json.dumps(matrix),
        "jobs": len(plan.jobs),
        "skipped": len(plan.skipped),
        "commit": plan.commit,
    }
    _append_to_github_file("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))
    for key in plan.without_cases:
        terminal.warn(untested.no_cases_warning(key))
    for skill in plan.unrun:
        terminal.warn(f"{skill.key} cannot be run: {skill.reason}")
    if as_json:
        terminal.show_json(codec.to_data(plan))
    elif plan.jobs:
        rows = [[str(row["job"]), str(row["name"])] for row in matrix["include"]]
        terminal.show_table([["job", "name"], *rows])
    else:
        terminal.show("There is nothing to run.")


def run_job(folders: WorkflowFolders, number: int) -> int:
    """Run one job of the saved plan, print its results, and return its exit status."""
    repo = Repository.containing(Path.cwd())
    show_results = partial(output.show_runs, as_json=False)
    return job.run(repo, folders, _load_plan(folders), number, TerminalReporter(), show_results)


def report_run(folders: WorkflowFolders, *, as_json: bool) -> int:
    """Merge the jobs' reports, send the result to GitHub, and return the exit status of the whole run."""
    trigger, github = event.read(os.environ), client_for_workflow(os.environ)
    try:
        plan = _load_plan(folders)
        decision = without_secrets.decide(plan, trigger, github, os.environ) if plan.skipped else None
        is_decided = decision is not None and decision.status is not ExitCode.INCONCLUSIVE
        merged = report.merge_jobs(folders, plan, excuse_skipped=is_decided)
    except UserError:
        # The comment of the last run may say "passed". Replace it, since that is not known for this commit.
        _append_to_github_file("GITHUB_STEP_SUMMARY", _FAILURE_SUMMARY)
        _update_comment(github, trigger, _FAILURE_SUMMARY, create=False)
        raise
    pages = [folders.reports / "index.html"] if merged.results or merged.unrun else []
    results = RunResults(merged.results, plan.gate, merged.unrun, pages)
    status = ExitCode.FAILED if decision and decision.status is ExitCode.FAILED else results.exit_status
    explanation = decision.explanation if decision else ""

    summary = report.render_summary(plan, merged, _run_url(), explanation)
    _append_to_github_file("GITHUB_STEP_SUMMARY", summary)
    if plan.reviewed:  # A maintainer started this run by hand, so its event names no pull request.
        trigger = WorkflowEvent(pull=plan.reviewed.pull, pull_head=plan.reviewed.commit)
    if not (decision and decision.measured):
        _update_comment(github, trigger, summary, create=bool(plan.jobs or plan.unrun))
    if plan.reviewed and github:
        message = without_secrets.record_result(github, plan.reviewed, status, _run_url(), os.environ)
        _append_to_github_file("GITHUB_STEP_SUMMARY", f"\n{message}\n")
        terminal.say(message)

    output.show_runs(results, as_json=as_json)
    for key in plan.without_cases:
        terminal.warn(untested.no_cases_warning(key))
    for line in markdown_lines(explanation):
        if line.text and line.kind in (LineKind.TEXT, LineKind.CODE):
            terminal.say(line.text)
    return status


def _load_plan(folders: WorkflowFolders) -> WorkflowPlan:
    if not folders.plan.exists():
        raise UserError(f"{folders.plan} is missing, so `skilltrial ci plan` did not finish. See its log.")
    return load_document(folders.plan, WorkflowPlan)


def _update_comment(
    github: GitHubClient | None, trigger: WorkflowEvent, markdown: str, *, create: bool
) -> None:
    """Update the comment if this run is for a pull request, and print what happened."""
    if trigger.pull is None:
        return
    if github is None:
        terminal.say("No comment was posted. Set GITHUB_TOKEN, GITHUB_API_URL and GITHUB_REPOSITORY for one.")
    else:
        terminal.say(comment.publish(github, trigger.pull, trigger.pull_head, markdown, create=create))


def _run_url() -> str | None:
    """Return the address of this workflow run's page, or None outside GitHub Actions."""
    server = os.environ.get("GITHUB_SERVER_URL")
    repository = os.environ.get("GITHUB_REPOSITORY")
    run_id = os.environ.get("GITHUB_RUN_ID")
    return f"{server}/{repository}/actions/runs/{run_id}" if server and repository and run_id else None


def _append_to_github_file(variable: str, text: str) -> None:
    """Append text to the file that an environment variable names, if the variable is set."""
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)
