"""Selects the author's agent and model, from the settings and the available credentials."""

import re
from collections.abc import Mapping

from attrs import evolve, frozen

from skilltrial import agents
from skilltrial.agents.selection import ModelSelection, agent_name, select_models
from skilltrial.errors import UserError
from skilltrial.models.providers import author_models, registry
from skilltrial.models.providers.access import ModelAccess
from skilltrial.settings import Settings

TEXT_ONLY = "text"  # the value of --author-agent for a model that is asked for text and gets no tools


@frozen
class AuthorChoice:
    """The author's agent and model."""

    selection: ModelSelection
    command: str | None  # the shell command that starts the agent
    uses_tools: bool  # If False, the author takes a `TextJob` and no `AuthorJob`.

    @property
    def access(self) -> ModelAccess | None:
        """Return how to reach the author's model. A command may have none."""
        return self.selection.agent

    @property
    def name(self) -> str:
        """Return what a report calls the author: its model, or the agent's name if it is a command."""
        return self.access.model if self.access and not self.command else self.selection.agent_name


def has_author(settings: Settings, environ: Mapping[str, str]) -> bool:
    """Return whether the user has named an author, or has set up a hosted model that can be one."""
    if settings.author_command is not None or settings.author_model or settings.author_agent:
        return True
    if settings.model and not registry.is_local(settings.model):
        all_dialects = {dialect for name in agents.NAMES for dialect in agents.traits(name).dialects}
        return registry.find_access(settings.model, environ, all_dialects) is not None
    return author_models.default_hosted_model(environ) is not None


def choose_author(settings: Settings, environ: Mapping[str, str]) -> AuthorChoice:
    """Select the author. Without a key, it is the largest local model. Raises `UserError` if none works."""
    try:
        return _choose(settings, environ)
    except UserError as error:
        # The error comes from code that also selects the agent under test, so it names that agent's options.
        message = re.sub(r"--(agent-command|agent|model)\b", _author_option, str(error))
        message = message.replace("--author-model local", f"--author-model {author_models.LOCAL}")
        raise UserError(f"The author cannot be used: {message}") from None


def _author_option(match: re.Match[str]) -> str:
    """Return the author's option that corresponds to an option of the agent under test."""
    return f"--author-{match[1].removeprefix('agent-')}"


def _choose(settings: Settings, environ: Mapping[str, str]) -> AuthorChoice:
    """Select the author's agent and model, and decide whether it gets tools."""
    command, named_agent = settings.author_command, settings.author_agent
    if command is not None:
        if named_agent == TEXT_ONLY:
            raise UserError(f"--author-agent {TEXT_ONLY} takes no --author-command; remove one of the two")
        selection = _select(named_agent or agents.DEFAULT_WITH_COMMAND, settings, environ)
        return AuthorChoice(selection, command, uses_tools=True)
    if named_agent:
        selection = _select(agents.API_AGENT if named_agent == TEXT_ONLY else named_agent, settings, environ)
    else:
        selection = _select_agent_under_test(settings, environ) or _select(None, settings, environ)
    access = selection.agent
    assert access  # Only a command can do without a model.
    # A local model seldom manages to write a file with tools, so it gets them only on request.
    text_only = named_agent == TEXT_ONLY or access.text_only or (access.local and not named_agent)
    return AuthorChoice(selection, None, uses_tools=not text_only)


def _select_agent_under_test(settings: Settings, environ: Mapping[str, str]) -> ModelSelection | None:
    """Select the agent of --agent as the author. Return None if it is not set or cannot be used."""
    if settings.agent is None:
        return None
    try:
        return _select(settings.agent, settings, environ)
    except UserError:
        return None


def _select(agent: str | None, settings: Settings, environ: Mapping[str, str]) -> ModelSelection:
    """Select the author's model for this agent. With no agent, select the model's default agent too."""
    command = settings.author_command
    dialects = agents.traits(agent).dialects if agent else registry.CLIENT_DIALECTS
    # A command needs no model, so a local one is started for it only on request.
    allow_local = command is None and (agent is None or agents.traits(agent).local)
    model = settings.author_model or author_models.default_model(
        settings.model, environ, dialects, allow_local=allow_local
    )
    if model and not author_models.can_reach(model, dialects):
        raise UserError(f"--author-agent {agent} cannot use the model {model}; name another agent or model")
    as_agent = evolve(settings, agent=agent, agent_command=command, model=model, invoke="forced")
    agents.create(agent_name(as_agent, environ), command=command)  # It refuses a missing or unwanted command.
    selection = select_models(as_agent, environ, needs_judge=False)
    if settings.author_model and selection.agent is None:
        raise UserError(f"the model {model} needs a key: {registry.setup_advice(model, environ, dialects)}")
    return selection
