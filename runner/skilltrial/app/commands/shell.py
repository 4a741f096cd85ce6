"""`shell`: open a terminal in a case's sandbox, as the agent finds it or as a stored trial left it."""

from attrs import evolve

from skilltrial import sandboxes
from skilltrial.app.commands import show
from skilltrial.app.planning import planner
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import open_store
from skilltrial.case import SubjectFiles, Task
from skilltrial.engine.consent import network_opener
from skilltrial.engine.context import RunContext
from skilltrial.engine.images import ensure_case_image
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.engine.store import Store, StoredRun
from skilltrial.engine.trial.lifecycle import install_instructions
from skilltrial.engine.trial.sandbox_setup import SandboxSetup, sandbox_labels
from skilltrial.errors import SandboxError, UserError
from skilltrial.paths import display_path
from skilltrial.reporter import Warn
from skilltrial.sandboxes import terminal
from skilltrial.sandboxes.protocol import Sandbox
from skilltrial.settings import Settings
from skilltrial.sources import subjects
from skilltrial_core.records.bundle import NEW, NONE, PREVIOUS, ChangeKind, RunSetup

# A sandbox's lifetime is a multiple of the trial's timeout. This timeout makes it about a day.
_TIMEOUT_SECONDS = 4 * 3600


def shell(
    request: CommandRequest, name: str, case_name: str, arm_name: str | None = None, number: int | None = None
) -> int:
    """Run an interactive shell in a new sandbox of the case, and return the shell's exit status.

    With `number`, the sandbox gets the files that this trial of the last run left. No agent or model is
    started, and no grading file enters the sandbox.
    """
    store, warn = open_store(request), request.reporter.warn
    arm_name = arm_name or NEW
    settings = evolve(request.settings, timeout=_TIMEOUT_SECONDS)
    stored = None
    if number is not None:
        selected = show.find_trial(request, name, case_name, arm_name, number)
        case_name = selected.case.name
        settings = _with_image_of_run(settings, selected.bundle.setup)
        stored = _load_stored_run(store, selected)
    experiment = _plan(request, name, evolve(settings, case=(case_name,)), arm_name)
    case, current = experiment.cases[0], experiment.skill_versions[0]
    arm = _find_arm(experiment, arm_name, required=stored is None)
    task, skill = arm.task(case), arm.skill
    if stored:
        skill = _load_stored_skill(store, stored, current)
        if stored.task != case.run_digest(task):
            warn("The case has changed since that trial. Its changes are applied to the current fixture.")

    with RunContext.open(settings, store, request.reporter) as context:
        image = ensure_case_image(context.sandbox_provider, settings, task, experiment.skill_names)
        if stored and stored.build and stored.build != image.build_id:
            warn("That trial ran in another build of the image, so its tools may have been different.")
        context.prepare()

        def open_terminal(sandbox: Sandbox) -> int | SandboxError:
            if stored:
                _restore_trial(sandbox, store, stored, task, warn)
            install_instructions(sandbox, setup)
            variables = _agent_variables(sandbox, setup, number or 1)
            variables.update(network_opener(settings, sandbox, task)())
            state = (
                f"as trial {number} of {arm_name} left it"
                if stored
                else f"as the agent finds it on {arm_name}"
            )
            request.reporter.say(f"This is {case.name}, {state}. The sandbox is removed when you exit.")
            isolated = sandboxes.traits(settings.sandbox).isolated
            try:
                return terminal.run_shell(sandbox, variables, isolated=isolated)
            except SandboxError as error:
                # If this were raised, a lost sandbox would be started again without the user's work.
                return error

        labels = sandbox_labels(experiment.skill, case.name, arm_name, number or 1)
        setup = SandboxSetup(task, image, labels, skill, instruction_folder=experiment.instruction_folder)
        outcome = context.sandboxes.run(setup, open_terminal, lambda error: error)
    if isinstance(outcome, SandboxError):
        raise outcome
    return outcome


def _plan(request: CommandRequest, name: str, settings: Settings, arm_name: str) -> Experiment:
    """Plan the skill's arms. The base is read only if `previous` is wanted."""
    all_skills = subjects.discover(request.repo)
    skill = request.select_skill(all_skills, name)
    if arm_name == PREVIOUS:
        return planner.require_plan_with_previous(request.repo, skill, all_skills, settings, agent_names=())
    return planner.plan_against_none(request.repo, skill, all_skills, settings, agent_names=())


def _find_arm(experiment: Experiment, name: str, *, required: bool) -> ArmPlan:
    """Return the arm with this name. If there is none and it is not required, return one with no skill."""
    for arm in experiment.arms:
        if arm.name == name:
            return arm
    if not required:
        return ArmPlan(name, None)
    if name != PREVIOUS:
        reason = f"Choose {NEW}, {PREVIOUS} or {NONE}."
    else:
        reason = planner.why_no_previous_arm(experiment)
    raise UserError(f"--arm {name}: {experiment.skill} has no such arm. {reason}")


def _with_image_of_run(settings: Settings, setup: RunSetup) -> Settings:
    """Return the settings with the image that a stored run used, unless --image is given.

    A stored file never decides to do without a container. The user must ask for that with --sandbox.
    """
    if not sandboxes.traits(settings.sandbox).isolated:
        return settings
    if setup.sandbox in sandboxes.NAMES and not sandboxes.traits(setup.sandbox).isolated:
        raise UserError(
            f"That trial ran without a container. To open it in the same way, pass --sandbox {setup.sandbox}."
        )
    return evolve(settings, image=settings.image or setup.image)


def _load_stored_run(store: Store, selected: show.SelectedTrial) -> StoredRun:
    """Return the trial's run from the store. Raise `UserError` if the run or its files are missing."""
    if selected.run is None:
        raise UserError(
            f"{selected.label.capitalize()} did not run, so there is nothing to open. Run it again."
        )
    stored = store.load_run(selected.run.id)
    if stored is None or store.written_files(selected.run) is None:
        raise UserError(
            f"{display_path(store.root)} does not hold {selected.label}. "
            "If the run used another store, pass that with --store. Otherwise run the trial again."
        )
    return stored


def _load_stored_skill(store: Store, stored: StoredRun, current: SubjectFiles) -> SubjectFiles | None:
    """Return the version of the skill that a stored run had, or None if it had no skill."""
    if not stored.skill:
        return None
    tree = store.skill(stored.skill)
    if tree is None:
        raise UserError(
            f"{display_path(store.root)} no longer holds the skill that this trial ran with. "
            "Run the trial again."
        )
    return evolve(current, tree=tree) if tree else None


def _restore_trial(sandbox: Sandbox, store: Store, stored: StoredRun, task: Task, warn: Warn) -> None:
    """Put what a trial left into the sandbox, and warn about anything that the store did not keep."""
    if workspace := store.workspace(stored):
        workspace.restore(sandbox)
        if workspace.external is None:
            warn("The files that this trial left outside the workspace were not kept.")
        return
    run = stored.run
    if task.setup:
        sandbox.put(store.initial_files(run, task.fixture), sandbox.workspace)
    sandbox.remove([change.path for change in run.changes if change.kind is ChangeKind.DELETED])
    if files := store.written_files(run):
        sandbox.put(files, sandbox.workspace)
    warn(
        "Only part of this trial was stored. Its files are restored, except those over the size limit. "
        "Its changes to services and outside the workspace are missing."
    )


def _agent_variables(sandbox: Sandbox, setup: SandboxSetup, number: int) -> dict[str, str]:
    """Return the environment variables that a command agent would get in this trial."""
    task, variables = setup.task, {"TRIAL": str(number)}
    if skill := setup.installed_skill:
        variables["SKILL_DIR"] = sandbox.skill_dir(skill.name)
    if instructions := setup.instructions:
        variables["INSTRUCTION_FILE"] = f"{sandbox.workspace}/{instructions.main_file}"
    if task.companions:
        folders = [sandbox.skill_dir(companion.name) for companion in task.companions]
        variables["COMPANION_SKILL_DIRS"] = ":".join(folders)
    return variables
