"""The commands of everyday work: `run`, `show`, `check`, `list` and `doctor`. `init` has its own module."""

from pathlib import Path

import click

from skilltrial.cli import options
from skilltrial.cli.init import init
from skilltrial.errors import ExitCode


@options.command("run")
@options.skills_argument
@options.grouped(options.json_flag, shared=options.all_except())
def run(skills: tuple[str, ...], as_json: bool, **shared: object) -> int:
    """Test whether a skill helps, and whether your edit broke it.

    Each case runs with your version of the skill, with the previous version, and with no skill. SKILL is a
    name or a path. Without one, every skill that has cases is run, and a leaderboard is written.

    The exit status is 0 if the gate passes, 1 if it fails, 2 for wrong usage and 3 if the result is
    inconclusive.

    \b
    Examples:
      skilltrial run axi-review
      skilltrial run --changed --budget 5
    """
    from skilltrial.app.commands.run import run
    from skilltrial.app.run_results import RunResults
    from skilltrial.console import output

    outcome = run(options.make_request(shared), skills)
    if not isinstance(outcome, RunResults):
        return output.show_dry_run(outcome, as_json=as_json)
    output.show_runs(outcome, as_json=as_json)
    return outcome.exit_status


@options.command("show")
@options.skill_argument
@click.argument("case_name", metavar="CASE")
@options.grouped(
    options.arm_option,
    click.option(
        "--trial",
        "number",
        type=click.IntRange(min=1),
        metavar="N",
        help="The trial's number. Default: the first trial that lost or failed, or else the first.",
    ),
    click.option(
        "--confirmation", is_flag=True, help="Show one of the fresh trials that tested a regression."
    ),
    click.option(
        "--export",
        "folder",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="Write the files that the agent added or changed to this folder. Nothing is overwritten.",
    ),
    options.json_flag,
    shared=("out", "store"),
)
def show(
    skill: str,
    case_name: str,
    arm: str | None,
    number: int | None,
    confirmation: bool,
    folder: Path | None,
    as_json: bool,
    **shared: object,
) -> None:
    """Print one trial of the last run.

    You see the prompt, the agent's tool calls, its answer and changes, the grades and the judge's reasons.
    This needs no Docker and no model.

    \b
    Examples:
      skilltrial show axi-review empty-list
      skilltrial show axi-review empty-list --arm none --trial 2 --export out
    """
    from skilltrial.app.commands.show import export_files, find_trial, with_full_transcript
    from skilltrial.console.trial import show_trial

    request = options.make_request(shared)
    selected = find_trial(request, skill, case_name, arm, number, confirmation=confirmation)
    exported = export_files(request, selected, folder) if folder else None
    show_trial(with_full_transcript(request, selected), exported, folder, as_json=as_json)


@options.command("check")
@options.skills_argument
@options.grouped(
    click.option("--no-containers", is_flag=True, help="Only read the files, and run no verifier."),
    options.json_flag,
    shared=("sandbox", "image", "jobs", "timeout", "allow-root", "allow-network", "allow-open-network"),
)
def check(skills: tuple[str, ...], no_containers: bool, as_json: bool, **shared: object) -> int:
    """Find mistakes in skills and cases before you pay for a run.

    This reads the skills and cases, and runs each verifier on an untouched workspace and on the reference
    solution. It calls no model. The exit status is 1 if it finds an error.

    \b
    Examples:
      skilltrial check
      skilltrial check axi-review --no-containers
    """
    from skilltrial.app.commands.check import check
    from skilltrial.console.listings import show_check

    report = check(options.make_request(shared), skills, containers=not no_containers)
    show_check(report, as_json=as_json)
    return ExitCode.FAILED if report.errors else ExitCode.PASSED


@options.command("list")
@options.grouped(
    click.option(
        "--changed", "only_changed", is_flag=True, help="List only the skills that this branch changed."
    ),
    options.json_flag,
    shared=("base",),
)
def list_command(only_changed: bool, as_json: bool, **shared: object) -> None:
    """List the skills and instruction files, and which changed.

    \b
    Examples:
      skilltrial list
      skilltrial list --changed --json
    """
    from skilltrial.app.commands.listing import list_skills
    from skilltrial.console.listings import show_skills

    request = options.make_request(shared)
    skills, all_kinds = list_skills(request, only_changed=only_changed, for_script=as_json)
    show_skills(skills, all_kinds, request.repo.root, as_json=as_json)


@options.command("doctor")
@options.grouped(
    options.json_flag, shared=("agent", "agent-command", "model", "judge-model", "image", "base")
)
def doctor(as_json: bool, **shared: object) -> int:
    """Check that git, Docker and the model are ready for a run.

    Each check that fails comes with a fix. If a key is set, this makes one short call to the agent's model
    and has the judge compare one pair. Nothing is built or downloaded.

    \b
    Example:
      skilltrial doctor --model claude-sonnet-4-5
    """
    from skilltrial.app.commands.doctor import run_checks
    from skilltrial.console.listings import show_doctor

    checks = list(run_checks(options.make_request(shared)))
    show_doctor(checks, as_json=as_json)
    return ExitCode.PASSED if all(check.ok for check in checks) else ExitCode.FAILED


COMMANDS = [run, show, init, check, list_command, doctor]
