"""The command `init`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from skilltrial.cli import options
from skilltrial.console import terminal

if TYPE_CHECKING:
    from skilltrial.app.request import CommandRequest


@options.command("init")
@options.skills_argument
@options.grouped(
    click.option(
        "--cases",
        "--drafts",
        "wanted",
        type=click.IntRange(0, 100),
        metavar="N",
        help="How many new cases to keep for each skill. With 0, a starter case is written. Default: 12.",
    ),
    click.option("--ci", is_flag=True, help="Write the GitHub workflow. Without SKILL, write nothing else."),
    click.option(
        "--from-session",
        "session",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Make one case from a Claude Code session, with its prompts and the files that it read.",
    ),
    click.option(
        "--dockerfile", "only_dockerfile", is_flag=True, help="Write only the Dockerfile, and no case."
    ),
    options.json_flag,
    shared=[
        *options.all_except(*options.RUN_ONLY, "case", "invoke", "out", "trials", "base"),
        *options.AUTHOR,
    ],
    advanced=[
        click.option(
            "--repository/--no-repository",
            "on_repository",
            default=None,
            help="Show the author this repository's code, so that it can write cases on it. Default: only "
            "for an instruction file, or a skill in a folder such as .claude/skills.",
        ),
        options.shared_option(
            "base", help="The git ref that cases on the repository use. Default: the default branch."
        ),
        options.shared_option(
            "trials", help="The --trials with which the cost of `run` is estimated. Default: 5."
        ),
    ],
)
def init(
    skills: tuple[str, ...],
    wanted: int | None,
    ci: bool,
    session: Path | None,
    only_dockerfile: bool,
    on_repository: bool | None,
    as_json: bool,
    **shared: object,
) -> int:
    """Write cases for a skill, and keep those that pass their checks.

    An author, which is an agent in a container, drafts cases and a trigger set. Each case is tried, and is
    then run a few times without the skill, so that the hard ones are kept. With no API key and no author
    named, this writes a starter case for you to edit. Without SKILL, it takes every skill that has no cases.

    No file is changed or removed. Run it again to add more cases, or to go on after an interrupt. The exit
    status is 3 if it stopped short, or if a skill still has no case.

    \b
    Examples:
      skilltrial init my-skill --dry-run
      skilltrial init my-skill --budget 5
      skilltrial init my-skill --author-model SmolLM3-3B
      skilltrial init my-skill --from-session SESSION.jsonl
      skilltrial init --ci
    """
    from attrs import evolve

    from skilltrial.app.commands import init as command
    from skilltrial.authoring.report import InitEstimate, InitReport
    from skilltrial.console import init as console

    if session and (wanted is not None or only_dockerfile or len(skills) != 1):
        raise click.UsageError(
            "--from-session takes one SKILL, and cannot be used with --cases or --dockerfile."
        )
    if only_dockerfile and not skills:
        raise click.UsageError("--dockerfile needs a SKILL.")
    request = options.make_request(shared)
    dry_run = request.settings.dry_run
    if dry_run and (session or only_dockerfile):
        raise click.UsageError(
            "--dry-run cannot be used with --from-session or --dockerfile, which are free."
        )
    workflow = _write_workflow(request, as_json=as_json) if ci else None
    outcome: InitReport | InitEstimate
    if session:
        outcome = command.init_from_session(request, skills[0], session)
    elif only_dockerfile:
        outcome = command.init_dockerfiles(request, skills)
    elif ci and not skills and wanted is None:
        outcome = InitEstimate() if dry_run else InitReport()
    else:
        outcome = command.init(
            request, skills, wanted=wanted, on_repository=on_repository, show_estimate=console.say_estimate
        )
    if isinstance(outcome, InitEstimate):
        return console.show_estimate(outcome, as_json=as_json)
    return console.show_report(evolve(outcome, workflow=workflow), request.repo.root, as_json=as_json)


def _write_workflow(request: "CommandRequest", *, as_json: bool) -> str | None:
    """Write the workflow for --ci, and say what is left to do. Return its path if it was written."""
    from skilltrial.authoring.workflow import write_workflow

    workflow = write_workflow(request.repo, request.settings, dry_run=request.settings.dry_run)
    if workflow.written:
        terminal.show_path("Workflow", workflow.path, as_json=as_json)
    for step in workflow.next_steps:
        terminal.say(step)
    return workflow.path if workflow.written else None
