"""The commands of everyday work: `run`, `show`, `init`, `check`, `list` and `doctor`."""

import os
from pathlib import Path

import click

from skilltrial.cli import options
from skilltrial.console import terminal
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


@options.command("init")
@options.skill_argument
@options.grouped(
    click.option(
        "--drafts",
        type=click.IntRange(0, 10),
        metavar="N",
        help="How many cases a model drafts. With 0, a template is written. "
        "Default: 3 if ANTHROPIC_API_KEY is set, or else 0.",
    ),
    click.option(
        "--from-session",
        "session",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Make the case from a Claude Code session, with its prompts and the files that it read.",
    ),
    click.option(
        "--dockerfile", "only_dockerfile", is_flag=True, help="Write only the Dockerfile, and no case."
    ),
    options.shared_option("model", help="The model that drafts the cases. Default: the same as for `run`."),
    options.json_flag,
)
def init(
    skill: str,
    drafts: int | None,
    only_dockerfile: bool,
    session: Path | None,
    as_json: bool,
    **shared: object,
) -> None:
    """Write the first cases for a skill.

    If the skill uses programs or packages that are missing from the base image, this also writes a
    Dockerfile that installs them. No file is overwritten.

    \b
    Examples:
      skilltrial init my-skill
      skilltrial init my-skill --drafts 5
      skilltrial init my-skill --from-session SESSION.jsonl
    """
    from skilltrial.app.commands.init import init
    from skilltrial.authoring import start
    from skilltrial.sources.formats.table import OWN_FILE
    from skilltrial_core.records import codec

    if session and (drafts is not None or only_dockerfile):
        raise click.UsageError("--from-session cannot be used with --drafts or --dockerfile.")
    request = options.make_request(shared)
    written = init(request, skill, drafts=drafts, only_dockerfile=only_dockerfile, session=session)
    if as_json:
        terminal.show_json(codec.to_data(written))
        return
    for path in written.cases:
        terminal.show(os.path.relpath(request.repo.root / path / OWN_FILE))
    if written.dockerfile:
        terminal.show(os.path.relpath(request.repo.root / written.dockerfile))
        terminal.say("The Dockerfile installs what the skill uses. It is built as root, so read it first.")
    for line in written.left_out:
        terminal.say(f"  {line}")
    if session:
        terminal.say(
            "Describe what went wrong in the case's rubric. Check it for secrets before you commit it."
        )
    else:
        terminal.say(start.advice(written))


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
    skills, all_kinds = list_skills(request, only_changed=only_changed)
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
