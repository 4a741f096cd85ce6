"""Find the edits of a skill that have no effect in its trials, so that the results can name them."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from attrs import evolve

from skilltrial import agents
from skilltrial.agents import loading_edits, selection, skill_parts, skill_text
from skilltrial.agents.permissions import rules
from skilltrial.case import SubjectFiles, Task
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.settings import Settings
from skilltrial.sources.cases import plugin_hooks
from skilltrial.sources.parsing import frontmatter, structured
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import NEW, Invocation, Rule
from skilltrial_core.records.edits import PartEdit, RuleChange

# Fields that describe a skill to people and catalogues. They change no agent's behaviour.
DESCRIPTIVE_FIELDS = frozenset(
    """license metadata version compatibility argument-hint author authors maintainer maintainers owner title
    display-name display_name displayName category categories tags keywords icon emoji homepage repository
    source url created updated date date_added last_updated last-updated changelog""".split()  # noqa: SIM905
)
# A field with one of these values means the same as no field.
_DEFAULT_VALUES = {"model": "inherit", "user-invocable": "true", "shell": "bash", "context": "inline"}
_TOOL_LISTS = (rules.FIELD, "disallowed-tools")
_MODEL_IN_JSON = re.compile(r'"model"\s*:\s*"([^"]*)"')
_SUBAGENT_FILE = re.compile(r"(?:\.claude/)?agents/.+\.md")
_BUILT_IN_SUBAGENTS = ("general-purpose", "Explore", "Plan", "claude", "statusline-setup")

_PINNED_MODEL = "Every trial, with its hooks and subagents, uses the model that the run chooses."
_ALWAYS_INVOCABLE = "It decides whether a user can invoke the skill by name, which no trial tests."
_UNKNOWN_FIELD = "It is not known what this field does. Put a field that changes nothing under `metadata`."
_HOOKS_IN_FORK = "Claude Code does not run the hooks of a skill that has `context: fork`."
_UNKNOWN_SUBAGENT = "No trial has a subagent with that name, so Claude Code used its default one."
_FORCED = "It decides whether the skill loads, and these trials invoke the skill by name."


def add_part_edits(experiment: Experiment, settings: Settings, *, tests_loading: bool) -> Experiment:
    """Return the experiment with the edits that its trials cannot measure, and the parts that are accepted.

    `tests_loading` says whether the command adds unforced trials when an edit could change loading.
    """
    experiment = evolve(experiment, accepted=tuple(sorted(set(settings.accept_unmeasured))))
    if not experiment.skill_versions[0].kind.is_invoked:
        return evolve(experiment, edits=(*experiment.edits, *_edits_not_read(experiment, settings)))
    tests_loading = tests_loading or experiment.invocation is not Invocation.FORCED
    edits: list[PartEdit] = []
    if experiment.git.new_skill:
        edits += _parts_of_new_skill(experiment, settings)
    for comparison in experiment.comparisons:
        if comparison.rule is Rule.REGRESSION:
            previous, new = experiment.arm(comparison.baseline), experiment.arm(comparison.subject)
            arm_settings = evolve(
                settings, agent=new.agent or settings.agent, model=new.model or settings.model
            )
            edits += _loading_edits(previous, new, arm_settings, tests_loading=tests_loading)
            edits += _other_edits(experiment, previous, new, selection.agent_name(arm_settings, os.environ))
    return evolve(experiment, edits=(*experiment.edits, *edits))


def _edits_not_read(experiment: Experiment, settings: Settings) -> Iterator[PartEdit]:
    """Yield the edits to an instruction file that the agent does not send to its model."""
    from skilltrial.engine import instruction_checks

    for comparison in experiment.comparisons:
        previous, new = experiment.arm(comparison.baseline), experiment.arm(comparison.subject)
        if comparison.rule is Rule.REGRESSION and previous.skill and new.skill:
            agent = selection.agent_name(evolve(settings, agent=new.agent or settings.agent), os.environ)
            yield from instruction_checks.unmeasured_edits(previous.skill, new.skill, agent, new.name)


def _parts_of_new_skill(experiment: Experiment, settings: Settings) -> Iterator[PartEdit]:
    """Yield the parts of a new skill that have no effect in its trials. Its permissions take nothing away."""
    agent = selection.agent_name(settings, os.environ)
    for part in _parts(experiment, experiment.arm(NEW)):
        if part != rules.FIELD and part not in agents.traits(agent).skill_parts:
            yield PartEdit(part=part, reason=_why_no_effect(part, agent))


def _loading_edits(
    previous: ArmPlan, new: ArmPlan, settings: Settings, *, tests_loading: bool
) -> Iterator[PartEdit]:
    """Yield the edits that could change whether the skill loads, unless unforced trials measure them."""
    assert previous.skill and new.skill
    agent = selection.agent_name(settings, os.environ)
    for part in loading_edits.edited_parts(previous.skill, new.skill):
        if not selection.can_choose_skills(settings, os.environ):
            if part == "description" and not any(map(_has_description, (previous.skill, new.skill))):
                continue  # Only the body's first line changed, and the trials do measure the body.
            reason = (
                f"It decides whether the skill loads, and in this run the {agent} agent cannot choose skills."
            )
        elif part not in agents.traits(agent).skill_parts:
            reason = _not_supported(agent)
        elif not tests_loading:
            reason = _FORCED
        else:
            continue
        yield PartEdit(part=part, arm=new.name, reason=reason)


def _has_description(skill: SubjectFiles) -> bool:
    return bool(skill_text.read(skill).description)


def _other_edits(experiment: Experiment, previous: ArmPlan, new: ArmPlan, agent: str) -> Iterator[PartEdit]:
    """Yield the edits that do not concern loading, and that have no effect with this agent."""
    before, after = _parts(experiment, previous), _parts(experiment, new)
    for part in sorted({*before, *after} - agents.traits(agent).skill_parts):
        old_value, new_value = before.get(part, ""), after.get(part, "")
        if old_value == new_value:
            continue
        if part == rules.FIELD:
            yield from _permission_edits(previous, new, agent)
        elif isinstance(old_value, str) and isinstance(new_value, str):
            reason = _why_no_effect(part, agent)
            yield PartEdit(part=part, arm=new.name, before=old_value, after=new_value, reason=reason)
        else:
            yield PartEdit(part=part, arm=new.name, reason=_why_no_effect(part, agent))
    for part, reason in _parts_ignored_in_fork(experiment, new).items():
        if part in agents.traits(agent).skill_parts and before.get(part) != after.get(part):
            yield PartEdit(part=part, arm=new.name, reason=reason)


def _parts_ignored_in_fork(experiment: Experiment, arm: ArmPlan) -> dict[str, str]:
    """Return the parts of a forked skill that have no effect in the arm's trials, each with the reason."""
    assert arm.skill
    fields = skill_text.read(arm.skill).fields([skill_parts.HOOKS, "agent"])
    if not fields:
        return {}
    from skilltrial.agents.claude_code import invocation

    if not invocation.is_forked(arm.skill):
        return {}
    ignored = {skill_parts.HOOKS: _HOOKS_IN_FORK} if skill_parts.HOOKS in fields else {}
    if "agent" in fields:
        # The name of a plugin's subagent starts with the plugin's name and a colon.
        name = str(fields["agent"]).rpartition(":")[2]
        if not any(name in _subagent_names(arm.task(case)) for case in experiment.cases):
            ignored["agent"] = _UNKNOWN_SUBAGENT
    return ignored


def _subagent_names(task: Task) -> Iterator[str]:
    """Yield the names of the subagents that Claude Code has in a trial of this task."""
    yield from _BUILT_IN_SUBAGENTS
    for path, fields in _subagents(task.plugin.files, task.fixture):
        yield str(fields.get("name") or PurePosixPath(path).stem)


def _subagents(*trees: Tree) -> Iterator[tuple[str, Mapping[str, object]]]:
    """Yield the path and the front matter of each file in these trees that defines a subagent."""
    for tree in trees:
        for entry in tree.entries:
            if _SUBAGENT_FILE.fullmatch(entry.path):
                yield entry.path, frontmatter.parse(entry.data.decode(errors="replace")).meta


def _permission_edits(previous: ArmPlan, new: ArmPlan, agent: str) -> Iterator[PartEdit]:
    """Yield the edit of `allowed-tools`, unless both lists allow the same calls."""
    assert previous.skill and new.skill
    before, after = (
        rules.parse_rules(skill_text.read(skill).meta.get(rules.FIELD))
        for skill in (previous.skill, new.skill)
    )
    removed = rules.not_included_in(before, after)
    if not removed and not rules.not_included_in(after, before):
        return
    added = [rule for rule in after if rule not in before]
    if not agents.traits(agent).permission_rules:
        supported = agents.list_names(lambda traits: traits.permission_rules)
        reason = (
            f"The {agent} agent's tool calls cannot be compared with these rules. Those of {supported} can."
        )
        yield PartEdit(part=rules.FIELD, arm=new.name, reason=reason)
    elif unclear := [rule.text for rule in (*added, *removed) if not rule.understood]:
        reason = f"It is not known which calls the rule `{unclear[0]}` allows."
        yield PartEdit(part=rules.FIELD, arm=new.name, reason=reason)
    else:
        texts = (tuple(rule.text for rule in listed) for listed in (before, after, removed, added))
        yield PartEdit(part=rules.FIELD, arm=new.name, rules=RuleChange(*texts))


def _parts(experiment: Experiment, arm: ArmPlan) -> dict[str, object]:
    """Return the parts of an arm's skill that may change its behaviour once it has loaded.

    Their contents are in a form that does not depend on the layout of the YAML.
    """
    assert arm.skill
    task = arm.task(experiment.cases[0])
    parts: dict[str, object] = {}
    for part, content in skill_parts.used_parts(arm.skill, task.plugin).items():
        if part in DESCRIPTIVE_FIELDS or part in loading_edits.LOADING_PARTS:
            continue
        value = frozenset(rules.parse_rules(content)) if part in _TOOL_LISTS else _without_layout(content)
        if value and value != _DEFAULT_VALUES.get(part):
            parts[part] = value
    if other_models := _models_of_hooks_and_subagents(arm.skill, task):
        parts["model"] = [parts.get("model"), other_models]
    return parts


def _models_of_hooks_and_subagents(skill: SubjectFiles, task: Task) -> list[str]:
    """Return the models that the skill's hooks and subagents choose. A trial replaces these too."""
    hook_tables = [structured.to_json(skill_text.read(skill).meta.get("hooks"))]
    hook_files = (*task.plugin.hooks.entries, *plugin_hooks.of_skill(skill).entries)
    hook_tables += [entry.data.decode(errors="replace") for entry in hook_files]
    models = [model for table in hook_tables for model in _MODEL_IN_JSON.findall(table)]
    for path, fields in _subagents(task.plugin.files, task.project.files):
        model = fields.get("model")
        if model and model != _DEFAULT_VALUES["model"]:
            models.append(f"{path}: {model}")
    return models


def _without_layout(value: object) -> object:
    """Return a YAML value with every scalar as trimmed text, so that quotes and styles do not matter."""
    if isinstance(value, dict):
        return {str(key): _without_layout(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_layout(item) for item in value]
    text = str(value).strip()
    return text.lower() if text.lower() in ("true", "false") else text


def _why_no_effect(part: str, agent: str) -> str:
    """Return a sentence on why a part has no effect in this agent's trials."""
    if part == "model":
        return _PINNED_MODEL
    if part == "user-invocable":
        return _ALWAYS_INVOCABLE
    if any(part in agents.traits(name).skill_parts for name in agents.NAMES):
        supported = agents.list_names(lambda traits: part in traits.skill_parts)
        return f"{_not_supported(agent)} To measure it, use `--agent {supported}`."
    return _UNKNOWN_FIELD


def _not_supported(agent: str) -> str:
    return f"It has no effect with the {agent} agent."
