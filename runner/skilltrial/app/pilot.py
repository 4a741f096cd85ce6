"""Run the pilot of drafted cases: a few trials of each, without the skill."""

from collections.abc import Sequence

from attrs import evolve

from skilltrial.case import Case, SubjectFiles
from skilltrial.engine.context import RunContext
from skilltrial.engine.execution import execute_all, prepare_experiment
from skilltrial.engine.plan import ArmPlan, CaseSelection, Experiment
from skilltrial.engine.scheduling.pool import INTERRUPTED
from skilltrial.sources.subjects import Subject
from skilltrial_core.analysis import case_choice
from skilltrial_core.analysis.case_choice import PILOT_PAIRS, PILOT_TRIALS, PilotResult
from skilltrial_core.records.bundle import NONE, Bundle, Invocation
from skilltrial_core.text import plural

# This label is part of the store's key for a pilot trial, so no other command reuses the trial. A case is
# kept because these trials failed, so reusing them would make even a useless skill look better than `none`.
REPLICATE = "pilot"


def plan(
    subject: Subject, files: SubjectFiles, cases: Sequence[Case], *, has_judge: bool
) -> list[Experiment]:
    """Return the pilot's experiments. Without a judge, a case that cannot be graded or run is left out."""
    judged = [case for case in cases if has_judge and case.needs_judge]
    unjudged = [
        evolve(case, grading=evolve(case.grading, rubric=()))
        for case in cases
        if case not in judged and case.grading.has_verifier and not case.user
    ]

    def experiment(chosen: Sequence[Case], arms: Sequence[str]) -> Experiment:
        is_paired = len(arms) == 2
        return Experiment(
            skill=subject.name,
            path=subject.path,
            key=subject.key,
            arms=tuple(ArmPlan(arm, None, replicate=REPLICATE) for arm in arms),
            withheld=files,
            invocation=Invocation.FORCED if files.kind.is_invoked else Invocation.BY_FILE_NAME,
            comparisons=(PILOT_PAIRS,) if is_paired else (),
            cases=tuple(evolve(case, notes=()) for case in chosen),
            trials=PILOT_TRIALS // len(arms),
            selection=CaseSelection(planned_cases=tuple(case.name for case in chosen), needs_judge=is_paired),
        )

    groups = [(unjudged, [NONE]), (judged, [PILOT_PAIRS.subject, PILOT_PAIRS.baseline])]
    return [experiment(chosen, arms) for chosen, arms in groups if chosen]


def run(
    context: RunContext, subject: Subject, files: SubjectFiles, cases: Sequence[Case]
) -> tuple[dict[str, PilotResult], str | None]:
    """Run the pilot. Return each case's result by name, and why the pilot stopped early, if it did."""
    experiments = plan(subject, files, cases, has_judge=context.judge_access is not None)
    if not experiments:
        return {}, None
    piloted = plural(sum(len(experiment.cases) for experiment in experiments), "case")
    context.reporter.say(f"Running a pilot of {piloted} without {subject.name}, {PILOT_TRIALS} trials each.")
    results = {}

    def read(_: Experiment, bundle: Bundle) -> None:
        results.update({case.name: case_choice.read_pilot(case) for case in bundle.cases})

    stopped = execute_all(context, [prepare_experiment(context, each) for each in experiments], read)
    if stopped == INTERRUPTED:
        raise KeyboardInterrupt
    return results, stopped
