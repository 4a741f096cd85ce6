"""Words the result of `compare --move-to`: whether a text should be a skill, or go in an instruction file."""

from skilltrial_core.records.answers import CompareRow, Placement
from skilltrial_core.records.results import ArmSummary
from skilltrial_core.records.verdicts import Finding
from skilltrial_core.render import formatting
from skilltrial_core.render.summary import Tone
from skilltrial_core.text import plural

HEADINGS = ("the text is", "finding", "trials that pass", "tokens per trial", "cost per trial", "loaded in")


def answer(placement: Placement, moved: CompareRow) -> tuple[str, Tone, str | None]:
    """Return the answer, its tone and the next step. `moved` compares the file with the skill."""
    file = placement.file
    if moved.finding is Finding.BETTER:
        step = f"Move the skill's text to {file}, and its cases to `tests/{file}/`."
        if placement.skill_loaded.loaded < placement.skill_loaded.trials:
            step += " Or improve the skill's description, so that the agent loads it more often."
        return f"The text works better in {file}. Fresh trials confirmed this.", "good", step
    if moved.finding is Finding.WORSE:
        return "The text works better as a skill.", "good", "Keep the skill."
    if moved.finding is Finding.INCONCLUSIVE:
        unknown = "It is not yet known where the text works better."
        return unknown, "open", None if moved.confirmation else "Run the same command again to finish."
    if moved.finding is Finding.NO_SIGNAL:
        return "This run cannot tell where the text works better.", "open", None
    step = "Raise `--trials` to detect a smaller difference."
    if placement.as_skill.finding is Finding.BETTER:
        step = f"Keep the skill: the text in {file} would be paid for in every request. {step}"
    return f"No difference was seen between the skill and the same text in {file}.", "neutral", step


def rows(placement: Placement) -> list[list[str]]:
    """Return the cells under `HEADINGS` for the skill, the file, and the arm that has neither."""
    as_skill, in_file, loaded = placement.as_skill, placement.in_file, placement.skill_loaded
    return [
        ["in a skill", as_skill.finding, *_figures(as_skill.subject), str(loaded)],
        [f"in {placement.file}", in_file.finding, *_figures(in_file.subject), "every trial"],
        ["nowhere", "", *_figures(as_skill.baseline), ""],
    ]


def cost_note(placement: Placement) -> str:
    """Return what each place adds to the requests of tasks that have nothing to do with the text."""
    body, description = plural(placement.body_tokens, "token"), plural(placement.description_tokens, "token")
    return (
        f"In {placement.file}, the text adds about {body} to every request of every task. "
        f"A skill adds only its description, about {description}, until the agent loads it."
    )


def _figures(arm: ArmSummary) -> list[str]:
    """Return an arm's share of passing trials, and its tokens and cost per trial. An unknown one is empty."""
    return [
        "" if arm.success_rate is None else formatting.percent(arm.success_rate),
        "" if arm.trial_tokens is None else formatting.count(arm.trial_tokens),
        "" if arm.trial_cost_usd is None else formatting.usd(arm.trial_cost_usd),
    ]
