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
_API_AGENT = "builtin"  # It reaches its model in the same way as a `TextJob` does.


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
        return True
    return author_models.default_hosted_model(environ) is not None


def choose_author(settings: Settings, environ: Mapping[str, str]) -> AuthorChoice:
    """Select the author. Without a key, it is the largest local model. Raises `UserError` if none works."""
    try:
        return _choose(settings, environ)
    except UserError as error:
        # The shared selection names the options of the agent under test in its messages.
        message = re.sub(r"--(agent-command|agent|model)\b", _author_option, str(error))
        message = message.replace("--author-model local", f"--author-model {author_models.LOCAL}")
        raise UserError(f"The author cannot be used: {message}") from None


def _author_option(match: re.Match[str]) -> str:
    """Return the author's option that corresponds to an option of the agent under test."""
    return f"--author-{match[1].removeprefix('agent-')}"


def _choose(settings: Settings, environ: Mapping[str, str]) -> AuthorChoice:
    """Select the author's model, and then an agent that can use it."""
    command, named_agent = settings.author_command, settings.author_agent
    model = settings.author_model or author_models.default_model(
        settings.model, environ, allow_local=command is None
    )
    if command is not None and named_agent == TEXT_ONLY:
        raise UserError(
            f"--author-agent {TEXT_ONLY} takes no --author-command; remove one of the two options"
        )
    if command is not None:
        agent: str | None = named_agent or agents.DEFAULT_WITH_COMMAND
    else:
        agent = _API_AGENT if named_agent == TEXT_ONLY else named_agent or _inherited_agent(settings, model)
    author_settings = evolve(settings, agent=agent, agent_command=command, model=model, invoke="forced")
    name = agent_name(author_settings, environ)
    agents.create(name, command=command)  # This refuses a command that is missing or not wanted.
    selection = select_models(author_settings, environ, needs_judge=False)
    access = selection.agent
    if settings.author_model and access is None:
        dialects = agents.traits(name).dialects
        raise UserError(f"the model {model} needs a key: {registry.setup_advice(model, environ, dialects)}")
    if command is not None or access is None:
        return AuthorChoice(selection, command, uses_tools=True)
    # A local model seldom manages to write a file with tools, so it gets them only on request.
    text_only = named_agent == TEXT_ONLY or access.text_only or (access.local and not named_agent)
    return AuthorChoice(selection, None, uses_tools=not text_only)


def _inherited_agent(settings: Settings, model: str | None) -> str | None:
    """Return the agent under test if it can be the author too, or None for the model's default agent."""
    if settings.agent is None or registry.is_local(model):
        return None
    traits = agents.traits(settings.agent)
    if traits.needs_command or not author_models.may_speak(model, traits.dialects):
        return None
    return settings.agent
