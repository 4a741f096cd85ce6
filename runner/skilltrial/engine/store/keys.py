"""Computes the keys of stored runs and grades. A key is a digest of everything that could change the result.

Changing the inputs of a digest here makes every user pay for their stored trials again.
"""

from skilltrial.engine.configured_agent import AgentLookup
from skilltrial.engine.plan import ArmPlan, TrialSpec
from skilltrial.models.providers.access import ModelAccess
from skilltrial.settings import Settings
from skilltrial.tree import digest_of
from skilltrial.user import prompt as user_prompt
from skilltrial_core.records.bundle import Invocation

# Increase this number when a change to the grading code could change a grade.
GRADER_REVISION = 3


def run_key(
    spec: TrialSpec, settings: Settings, agent_for: AgentLookup, user_model: ModelAccess | None
) -> str:
    """Return the key of a trial's run. `user_model` is the model of the simulated user.

    The arm's name is not part of the key, so a run of `new` can later be reused for `previous`.
    """
    versions = spec.experiment.skill_versions
    timeout = settings.seconds_for(spec.task.timeout)
    key = digest_of(
        agent_for(spec.arm).identity,
        [versions[0].name, spec.arm.skill_digest, _replicate_label(spec, agent_for)],
        [spec.case.name, _task_digest(spec, user_model), spec.image.id, timeout],
        spec.number,
        _compared_versions(spec) if spec.confirming else None,
    )
    installed = [
        skill for skill in (*spec.task.companions, spec.arm.skill) if skill and skill.kind.is_invoked
    ]
    if skill_identity := agent_for(spec.arm).agent.skill_identity(installed):
        key = digest_of(key, {"skills": skill_identity})
    if spec.invocation is not Invocation.FORCED:
        key = digest_of(key, spec.invocation.value)
    if spec.arm.instructions:
        key = digest_of(key, {"instructions": spec.arm.instructions.tree.digest})
    if (folder := spec.experiment.instruction_folder) != ".":
        key = digest_of(key, {"folder": folder})
    return digest_of(key, spec.image.parents_digest) if spec.image.parents_digest else key


def _compared_versions(spec: TrialSpec) -> list[str]:
    """Return digests of the versions that a confirmation trial compares. It is valid only for these.

    Otherwise one lucky baseline trial would be compared with every later edit. An edit to the project's
    files, a plugin or a companion changes an arm's task and leaves its skill as it is.
    """
    skills = [skill.tree.digest for skill in spec.experiment.skill_versions]
    tasks = [arm.task(spec.case).digest for arm in spec.experiment.arms if arm.skill]
    return skills + tasks if len(set(tasks)) > 1 else skills


def _task_digest(spec: TrialSpec, user_model: ModelAccess | None) -> str:
    """Return the digest of the task, and of the simulated user's model and prompt if the case has a user."""
    digest = spec.case.run_digest(spec.task)
    if spec.case.user is None or user_model is None:
        return digest
    prompt_identity = user_prompt.identity(small=user_model.local)
    return digest_of(digest, [user_model.identity, user_model.subscription, prompt_identity])


def _replicate_label(spec: TrialSpec, agent_for: AgentLookup) -> str:
    """Return the arm's replicate label, made unique if an earlier arm has the same inputs for this case.

    Two such arms would otherwise share a run, which would then be compared with itself.
    """

    def inputs(arm: ArmPlan) -> object:
        return agent_for(arm).identity, arm.skill_digest, arm.replicate, arm.task(spec.case).digest

    identical_arms = 0
    for arm in spec.experiment.arms:
        if arm.name == spec.arm.name:
            break
        if inputs(arm) == inputs(spec.arm):
            identical_arms += 1
    return f"{spec.arm.replicate} and {identical_arms} alike" if identical_arms else spec.arm.replicate


def grade_key(spec: TrialSpec) -> str:
    """Return the key of a trial's grade. It omits the image's build, so a grade is valid after a rebuild."""
    return _grade_key(spec, GRADER_REVISION)


def all_grade_keys(spec: TrialSpec) -> list[str]:
    """Return the key that each revision of the grader would give to the trial's current checks."""
    first_revision = spec.case.grading.checks_digest
    return [first_revision, *(_grade_key(spec, revision) for revision in range(2, GRADER_REVISION + 1))]


def _grade_key(spec: TrialSpec, revision: int) -> str:
    """Return the key of a trial's grade under one revision of the grader."""
    # The base image is identified by its name, which includes a digest of its Dockerfile. Its id would differ
    # between a run that uses it by default and one that asks for it by name.
    name = spec.image.name or ""
    image = name if name.startswith("skilltrial-base:") else spec.image.id
    # The `{}` has no meaning now, but it is part of the keys that users have stored.
    return digest_of(spec.case.grading.checks_digest, [image, spec.image.parents_digest], revision, {})
