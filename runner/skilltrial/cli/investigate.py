"""The commands that look into a result: why a skill broke, what it needs, and how far to trust the judge."""

import os
from typing import Any

import click

from skilltrial import agents
from skilltrial.app.options import FiniteFloatRange
from skilltrial.cli import options
from skilltrial.console import terminal
from skilltrial.errors import UserError


@options.command("blame")
@options.skill_argument
@options.grouped(options.json_flag, shared=options.all_except(*options.RUN_ONLY))
def blame(skill: str, as_json: bool, **shared: object) -> int:
    """Find which part of an edit causes a regression.

    Give the same options as for the run that failed, so that its trials are reused.

    \b
    Example:
      skilltrial blame axi-review --budget 5
    """
    from skilltrial.app.questions.blame import blame
    from skilltrial.console.answers import show_investigation

    return show_investigation(blame(options.make_request(shared), skill), as_json=as_json)


@options.command("compare")
@options.skill_argument
@options.grouped(
    click.option(
        "--draft",
        "drafts",
        metavar="DIR|REF",
        multiple=True,
        help="A folder, a file or a git ref with another version. May be repeated.",
    ),
    click.option(
        "--move-to",
        metavar="FILE",
        help="Compare the skill with the same text in this instruction file, such as AGENTS.md.",
    ),
    options.shared_option("model", multiple=True, help="A model to run the skill on. May be repeated."),
    options.shared_option("agent", multiple=True, help="An agent to run the skill with. May be repeated."),
    options.json_flag,
    shared=options.all_except("model", "agent", "base", *options.RUN_ONLY),
)
def compare(skill: str, drafts: tuple[str, ...], move_to: str | None, as_json: bool, **shared: Any) -> int:
    """Compare drafts of a skill, or the skill on several models.

    With --draft, each draft runs against the working tree, and wins only if fresh trials confirm it.
    With --move-to, the skill runs unforced against its own text in an instruction file.
    Otherwise each model and agent runs with the skill and without it.

    \b
    Examples:
      skilltrial compare axi-review --draft ../shorter --draft my-branch
      skilltrial compare axi-review --model local --model claude-haiku-4-5
      skilltrial compare axi-review --move-to AGENTS.md
    """
    from skilltrial.app.questions.compare import compare
    from skilltrial.console.answers import show_investigation

    models, agent_names = shared["model"] or (), shared["agent"] or ()
    if move_to is not None and (drafts or len(models) > 1 or len(agent_names) > 1):
        raise UserError(
            "--move-to takes one model and one agent, and no --draft; run these comparisons separately"
        )
    need_command = [name for name in agent_names if agents.traits(name).needs_command]
    if agent_names and shared["agent_command"] is not None and not need_command:
        takers = agents.list_names(lambda traits: traits.needs_command)
        raise UserError(f"none of these agents takes an --agent-command; add --agent {takers}, or remove it")
    # The settings hold one agent, and keep the command only if that agent needs it.
    first_agent = next(iter(need_command or agent_names), None)
    request = options.make_request(shared | {"model": next(iter(models), None), "agent": first_agent})
    if move_to is not None:
        from skilltrial.app.questions.placement import compare_placements

        return show_investigation(compare_placements(request, skill, move_to), as_json=as_json)
    return show_investigation(compare(request, skill, drafts, models, agent_names), as_json=as_json)


@options.command("ablate")
@options.skill_argument
@options.grouped(
    click.option(
        "--part",
        "parts",
        metavar="NAME",
        multiple=True,
        help="Test only this heading or file. May be repeated.",
    ),
    options.json_flag,
    # The skill is always forced. A part would look unneeded in every trial in which the skill did not load.
    shared=options.all_except("base", "invoke", *options.RUN_ONLY),
)
def ablate(skill: str, parts: tuple[str, ...], as_json: bool, **shared: object) -> int:
    """Find which sections and files of a skill can be cut.

    The whole skill runs against the skill without each part. The parts that are safe to cut are written as
    a patch. The cost grows with the number of parts, so try --dry-run first.

    \b
    Example:
      skilltrial ablate axi-review --dry-run
    """
    from skilltrial.app.questions.ablate import ablate
    from skilltrial.console.answers import show_investigation

    return show_investigation(ablate(options.make_request(shared), skill, parts), as_json=as_json)


@options.command("triggers")
@options.skill_argument
@options.grouped(
    click.option(
        "--runs",
        type=click.IntRange(min=1),
        metavar="N",
        default=3,
        help="How many times each query runs on each arm. Default: 3.",
    ),
    click.option(
        "--collection",
        is_flag=True,
        help="Install every skill of the repository, and show which one each query loads.",
    ),
    options.json_flag,
    advanced=[
        click.option(
            "--threshold",
            type=FiniteFloatRange(min=0, max=1, min_open=True),
            metavar="SHARE",
            default=0.5,
            help="A query triggers the skill if at least this share of its runs load it. Default: 0.5.",
        ),
        click.option(
            "--max-turns",
            type=click.IntRange(min=1),
            metavar="N",
            default=20,
            help="Stop a run that has not loaded the skill after this many model calls. Default: 20.",
        ),
        click.option("--agent-command", hidden=True),  # accepted here, so that it is refused with a reason
    ],
    shared=(
        *("agent", "agent-env", "model", "base", "jobs", "timeout", "sandbox", "image", "budget", "out"),
        *("price", "allow-open-network", "fresh", "store", "max-age"),
    ),
)
def triggers(
    skill: str, runs: int, threshold: float, max_turns: int, collection: bool, as_json: bool, **shared: object
) -> int:
    """Test whether the agent loads a skill when it should.

    The queries come from a JSON file in the skill's evals folder, of the form
    [{"query": "...", "should_trigger": true}]. The exit status is 1 if your version of the skill gets a
    query wrong.

    \b
    Example:
      skilltrial triggers axi-review --runs 5
    """
    from skilltrial.app.commands.triggers import triggers
    from skilltrial.console.answers import show_triggers

    # This variable is set for `run`. Here it would only get the command refused.
    request = options.make_request(shared, {**os.environ, "SKILLTRIAL_AGENT_COMMAND": ""})
    saved = triggers(
        request, skill, runs=runs, threshold=threshold, max_turns=max_turns, collection=collection
    )
    return show_triggers(saved.document, saved.path, as_json=as_json)


@options.command("shell")
@options.skill_argument
@click.argument("case_name", metavar="CASE")
@options.grouped(
    options.arm_option,
    click.option(
        "--trial",
        "number",
        type=click.IntRange(min=1),
        metavar="N",
        help="Restore the files as they were after this trial of the last run. "
        "Default: the files before the agent starts.",
    ),
    shared=("base", "sandbox", "image", "allow-root", "allow-network", "allow-open-network", "out", "store"),
)
def shell(skill: str, case_name: str, arm: str | None, number: int | None, **shared: object) -> int:
    """Open a shell in a case's container.

    The shell runs as the agent's user, and the container is removed when you leave. You can also pipe
    commands in. The exit status is that of the shell.

    \b
    Examples:
      skilltrial shell axi-review empty-list
      echo 'ls -l' | skilltrial shell axi-review empty-list --trial 2
    """
    from skilltrial.app.commands.shell import shell

    return shell(options.make_request(shared), skill, case_name, arm, number)


@options.command("review")
@options.skill_argument
@options.grouped(
    options.shared_option("case", help="Label only this case's pairs. May be repeated."),
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=0,
        metavar="N",
        help="The port on which to serve the page. Default: any free port.",
    ),
    click.option("--no-open", is_flag=True, help="Print the page's address, and do not open a browser."),
    options.json_flag,
    shared=("out", "store"),
)
def review(skill: str, port: int, no_open: bool, as_json: bool, **shared: object) -> None:
    """Judge pairs yourself, and see whether the judge agrees.

    A page in your browser shows the pairs of the last run, without their arms. Your labels are saved with
    the cases, and never change a result. This needs no Docker and no model.

    \b
    Example:
      skilltrial review axi-review
    """
    from skilltrial.app.commands.review import review
    from skilltrial.console.output import show_review

    open_browser = terminal.is_interactive() and not no_open
    show_review(
        review(options.make_request(shared), skill, port=port, open_browser=open_browser), as_json=as_json
    )


@options.command("regrade")
@options.skills_argument
@options.grouped(
    options.json_flag,
    shared=options.all_except(
        "case",
        "invoke",
        "changed",
        "dry-run",
        "fresh",
        "stop-early",
        "quick",
        "skip-none",
        "shard",
        "max-age",
    ),
)
def regrade(skills: tuple[str, ...], as_json: bool, **shared: object) -> int:
    """Grade the last run again with a new rubric, verifier or judge.

    The agent does not run again, so the agent, its model and the number of trials stay as they were. Without
    a SKILL, every skill that has a report is graded again.

    \b
    Example:
      skilltrial regrade axi-review --judge-model claude-sonnet-4-5
    """
    from skilltrial.app.commands.regrade import regrade
    from skilltrial.console.output import show_runs

    runs = regrade(options.make_request(shared), skills)
    show_runs(runs, as_json=as_json)
    return runs.exit_status


@options.command("calibrate")
@options.skill_argument
@options.grouped(
    click.option(
        "--effect",
        type=FiniteFloatRange(min=0.001, max=1),
        metavar="SHARE",
        default=0.3,
        help="The smallest effect that you want to detect: the share of pairs won minus the share lost. "
        "Default: 0.3.",
    ),
    options.json_flag,
    shared=options.all_except("base", *options.RUN_ONLY),
)
def calibrate(skill: str, effect: float, as_json: bool, **shared: object) -> int:
    """Run a skill against itself, to measure the noise.

    The result says how large a difference chance can produce, whether the judge is biased, and how many
    trials you need.

    \b
    Example:
      skilltrial calibrate axi-review --trials 10
    """
    from skilltrial.app.commands.calibrate import calibrate
    from skilltrial.app.running import SavedDocument
    from skilltrial.console import answers, output

    outcome = calibrate(options.make_request(shared), skill, effect=effect)
    if not isinstance(outcome, SavedDocument):
        return output.show_dry_run(outcome, as_json=as_json)
    return answers.show_calibration(outcome.document, outcome.path, as_json=as_json)


COMMANDS = [blame, compare, ablate, triggers, shell, review, regrade, calibrate]
