"""The command `improve`."""

import click

from skilltrial.cli import options
from skilltrial.errors import ExitCode

_TARGETS = ("body", "description")


@options.command("improve")
@options.skill_argument
@options.grouped(
    click.option(
        "--rounds",
        type=click.IntRange(min=1),
        metavar="N",
        default=3,
        help="The most rounds of drafts. Each round edits the best version so far. Default: 3.",
    ),
    click.option(
        "--drafts",
        type=click.IntRange(min=1),
        metavar="N",
        default=3,
        help="How many drafts the author writes in each round. Default: 3.",
    ),
    click.option(
        "--target",
        type=click.Choice(_TARGETS, case_sensitive=False),
        default=_TARGETS[0],
        help="What is edited. `body`: the text and the scripts, measured on the cases. `description`: the "
        "description alone, measured on whether the skill loads for its trigger queries. Default: body.",
    ),
    click.option(
        "--apply", is_flag=True, help="Write the edit to the working tree if its gain is confirmed."
    ),
    options.shared_option(
        "trials", help="How many pairs of each case the regression gate starts with. Default: 5."
    ),
    options.json_flag,
    # There is no --case, because a draft must pass the regression gate on all cases.
    shared=[*options.all_except("base", "case", "trials", *options.RUN_ONLY), *options.AUTHOR],
)
def improve(
    skill: str, rounds: int, drafts: int, target: str, apply: bool, as_json: bool, **shared: object
) -> int:
    """Search for an edit that makes a skill better, and test it on unseen cases.

    An author reads the failures in half of the cases, and writes small edits. The best edit is then tested on
    fresh trials of the other half. A confirmed gain is written as a patch.

    \b
    Examples:
      skilltrial improve axi-review --dry-run
      skilltrial improve axi-review --budget 20 --apply
      skilltrial improve axi-review --target description
    """
    from skilltrial.app.improvement.command import SavedImprovement, improve
    from skilltrial.console.improvement import show_improvement
    from skilltrial.console.output import show_dry_run
    from skilltrial_core.records.improvement import ImproveTarget

    request = options.make_request(shared)
    outcome = improve(
        request, skill, rounds=rounds, drafts=drafts, target_kind=ImproveTarget(target), apply=apply
    )
    if not isinstance(outcome, SavedImprovement):
        return show_dry_run(outcome, as_json=as_json)
    status = show_improvement(outcome.document, outcome.page, as_json=as_json)
    return ExitCode.INCONCLUSIVE if outcome.apply_refused else status
