"""Finds the secrets that can reach a trial, and masks them in its results before these are saved."""

import os
from collections.abc import Iterable, Sequence

from attrs import evolve

from skilltrial.case import Case, SubjectFiles, Task
from skilltrial.engine.plan import Experiment
from skilltrial.masking import SecretMask
from skilltrial.masking.records import mask_record
from skilltrial.mcp_servers import McpEndpoint
from skilltrial.sandboxes.protocol import FileChanges
from skilltrial.settings import Settings
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import Bundle, CaseRecord


def mask_for_agent_env(settings: Settings) -> SecretMask:
    """Return the mask for the values of --agent-env."""
    return SecretMask.of_variables((name, os.environ.get(name, "")) for name in settings.agent_env)


def mask_for_tasks(
    settings: Settings, tasks: Sequence[Task], skills: Iterable[SubjectFiles | None]
) -> SecretMask:
    """Return the mask for --agent-env, and for the secret variables and files of these tasks and skills."""
    trees = [skill.tree for skill in skills if skill]
    variables: list[tuple[str, str]] = []
    for task in tasks:
        trees += [task.fixture, task.plugin.files, task.environment.build or Tree()]
        trees += [companion.tree for companion in task.companions]
        if task.environment.checkout:
            trees.append(task.environment.checkout.secret_files)
        variables += task.environment.variables
        if task.setup:
            variables += task.setup.variables
        for server in task.servers:
            if isinstance(server, McpEndpoint):
                variables += server.env
    # The arms share most of their trees, and each needs to be scanned only once.
    distinct_trees = {id(tree): tree for tree in trees}.values()
    in_files = SecretMask.of_files(distinct_trees)
    return mask_for_agent_env(settings) | SecretMask.of_settings(variables) | in_files


def mask_for_cases(settings: Settings, experiment: Experiment, *cases: Case) -> SecretMask:
    """Return the mask for these cases. It covers every arm's secrets, so that all arms are masked alike."""
    tasks = [arm.task(case) for case in cases for arm in experiment.arms]
    verifiers = [case.grading.verifier for case in cases if case.grading.verifier]
    in_verifiers = SecretMask.of_settings(variable for script in verifiers for variable in script.variables)
    return mask_for_tasks(settings, tasks, experiment.skill_versions) | in_verifiers


def mask_bundle(bundle: Bundle, settings: Settings, experiment: Experiment) -> Bundle:
    """Return the bundle without secrets in its prompts, diff and notes. Each case uses its own mask."""
    loading = bundle.loading_trials
    if loading and experiment.loading:
        queries = experiment.loading.experiment
        loading = evolve(
            loading,
            should_load=_mask_cases(loading.should_load, settings, queries),
            should_not_load=_mask_cases(loading.should_not_load, settings, queries),
        )
    without_trials = evolve(bundle, cases=(), loading_trials=None)
    masked = mask_record(without_trials, mask_for_cases(settings, experiment))
    return evolve(masked, cases=_mask_cases(bundle.cases, settings, experiment), loading_trials=loading)


def _mask_cases(
    records: Sequence[CaseRecord], settings: Settings, experiment: Experiment
) -> tuple[CaseRecord, ...]:
    """Return the records of an experiment's cases, each masked with its own mask."""
    cases = {case.name: case for case in experiment.cases}
    masked = []
    for record in records:
        mask = mask_for_cases(settings, experiment, cases[record.name])
        masked.append(mask_record(record, mask) if mask else record)
    return tuple(masked)


def mask_file_changes(changes: FileChanges, mask: SecretMask) -> FileChanges:
    """Return the changes with secrets masked in all contents and paths.

    A file whose name marks it as secret is dropped, and listed in `omitted`.
    """

    def mask_paths(paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(mask.text, paths))

    written = mask.tree(changes.written)
    kept_paths = {entry.path for entry in written.entries}
    all_paths = mask_paths(entry.path for entry in changes.written.entries)
    dropped_paths = [path for path in all_paths if path not in kept_paths]
    return evolve(
        changes,
        written=written,
        originals=mask.tree(changes.originals),
        added=mask_paths(changes.added),
        deleted=mask_paths(changes.deleted),
        omitted=(*mask_paths(changes.omitted), *dropped_paths),
        folders_made=mask_paths(changes.folders_made),
        folders_removed=mask_paths(changes.folders_removed),
        modes=tuple((mask.text(path), mode) for path, mode in changes.modes),
        times=tuple((mask.text(path), time) for path, time in changes.times),
        setup=mask_file_changes(changes.setup, mask) if changes.setup else None,
    )
