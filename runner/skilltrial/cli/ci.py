"""The `ci` command, whose three subcommands are the steps of the GitHub workflow."""

import os
from pathlib import Path

import click

from skilltrial.app.options import OPTIONS
from skilltrial.cli import options
from skilltrial.cli.help import SectionedGroup

_folder_option = click.option(
    "--dir",
    "folder",
    required=True,
    envvar="SKILLTRIAL_CI_DIR",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="The folder in which the three steps keep their files. It must be outside the repository.",
)


@options.command("plan")
@options.grouped(
    _folder_option,
    click.option("--gate", type=OPTIONS["gate"]["type"], default="regression", help=OPTIONS["gate"]["help"]),
    click.option(
        "--options", "run_options", default="", metavar="WORDS", help="More options to pass to `run`."
    ),
    click.option(
        "--base", metavar="REF", help="The git ref to compare with. Default: from the GitHub event."
    ),
    click.option(
        "--all",
        "everything",
        is_flag=True,
        envvar="SKILLTRIAL_CI_ALL",
        help="Also run the skills that did not change.",
    ),
    options.json_flag,
    advanced=[
        click.option(
            "--cases-per-job",
            type=click.IntRange(min=1),
            default=20,
            metavar="N",
            help="Split a skill that has more cases than this over several jobs. Default: 20.",
        ),
        click.option(
            "--without-secrets",
            type=click.Choice(("fail", "queue", "pass")),
            default="fail",
            help="What to do if a run for a fork or Dependabot has no key to test a change with: "
            "`fail` exits with 3 (the default), `queue` leaves the test to the merge queue, "
            "and `pass` exits with 0.",
        ),
        click.option(
            "--pull-request",
            type=click.IntRange(min=1),
            envvar="SKILLTRIAL_CI_PULL_REQUEST",
            metavar="N",
            help="Test this pull request at a maintainer's request. Check out refs/pull/N/merge first.",
        ),
        click.option(
            "--commit",
            envvar="SKILLTRIAL_CI_COMMIT",
            metavar="SHA",
            help="The commit of that pull request that the maintainer reviewed. Any other commit is refused.",
        ),
    ],
)
def plan(
    folder: Path,
    gate: str,
    run_options: str,
    base: str | None,
    everything: bool,
    cases_per_job: int,
    without_secrets: str,
    pull_request: int | None,
    commit: str | None,
    as_json: bool,
) -> None:
    """List the changed skills as a matrix of jobs.

    If the checkout is shallow, this fetches the commits that it needs.

    \b
    Example:
      skilltrial ci plan --dir ../ci --options='--budget 5'
    """
    from skilltrial.app.workflow.plan import ReviewedCommit, WorkflowFolders
    from skilltrial.app.workflow.planner import make_plan
    from skilltrial.ci import event, steps
    from skilltrial.console.reporter import TerminalReporter
    from skilltrial.sources.repository import Repository

    if (pull_request is None) != (commit is None):
        raise click.UsageError("Give both --pull-request and --commit, or neither.")
    job_plan = make_plan(
        Repository.containing(Path.cwd()),
        event.read(os.environ),
        os.environ,
        TerminalReporter(),
        gate=gate,
        run_options=run_options,
        base_ref=base,
        everything=everything,
        cases_per_job=cases_per_job,
        without_secrets=without_secrets,
        reviewed=ReviewedCommit(pull_request, commit.strip().lower()) if pull_request and commit else None,
    )
    steps.publish_plan(WorkflowFolders(folder), job_plan, as_json=as_json)


@options.command("run")
@click.argument("job", type=int)
@options.grouped(_folder_option)
def run(job: int, folder: Path) -> int:
    """Run the skills of one job of the plan.

    \b
    Example:
      skilltrial ci run 1 --dir ../ci
    """
    from skilltrial.app.workflow.plan import WorkflowFolders
    from skilltrial.ci import steps

    return steps.run_job(WorkflowFolders(folder), job)


@options.command("report")
@options.grouped(_folder_option, options.json_flag)
def report(folder: Path, as_json: bool) -> int:
    """Merge the jobs' reports, and tell GitHub the result.

    This writes the step summary, and keeps one comment on the pull request up to date.

    \b
    Example:
      skilltrial ci report --dir ../ci
    """
    from skilltrial.app.workflow.plan import WorkflowFolders
    from skilltrial.ci import steps

    return steps.report_run(WorkflowFolders(folder), as_json=as_json)


@click.group(
    "ci",
    short_help="Run the steps of the GitHub workflow.",
    cls=SectionedGroup,
    sections={"Steps": [plan, run, report]},
)
def ci() -> None:
    """Run the steps of the GitHub workflow: plan the jobs, run each one, and report on all of them.

    \b
    Example:
      skilltrial ci plan --dir ../ci
      skilltrial ci run 1 --dir ../ci
      skilltrial ci report --dir ../ci
    """
