"""The agents that can run a task, and the table that names them.

To add an agent, write a subclass of `Agent` and add one line to the table. Other modules ask for an
agent's `AgentTraits` and never test for its name.
"""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from skilltrial.errors import UserError

if TYPE_CHECKING:
    from skilltrial.agents.protocol import Agent, AgentTraits

# The classes are imported on demand, because --help needs only the names.
_AGENTS = {
    "claude-code": "claude_code.agent.ClaudeCodeAgent",
    "codex": "codex.CodexAgent",
    "builtin": "builtin.agent.BuiltinAgent",
    "command": "command.CommandAgent",
    "acp": "acp.agent.AcpAgent",
}
NAMES = tuple(_AGENTS)
DEFAULT_WITH_COMMAND = "command"  # the agent that --agent-command starts when there is no --agent
API_AGENT = "builtin"  # the agent that calls its model's API itself, and runs no other program for that


def agent_class(name: str) -> "type[Agent]":
    """Import and return the class of the agent with this name."""
    if name not in _AGENTS:
        raise UserError(f"there is no agent called {name!r}; choose one of {', '.join(NAMES)}")
    module, _, class_name = _AGENTS[name].rpartition(".")
    found: type[Agent] = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
    return found


def traits(name: str) -> "AgentTraits":
    """Return what the agent with this name needs and supports."""
    return agent_class(name).traits


def list_names(condition: Callable[["AgentTraits"], bool]) -> str:
    """List the agents whose traits meet the condition, as "a, b or c", for use in a message."""
    *others, last = (name for name in NAMES if condition(traits(name)))
    return f"{', '.join(others)} or {last}" if others else last


def create(name: str, *, command: str | None = None, small: bool = False) -> "Agent":
    """Create the agent with this name.

    `command` is the shell command that starts the agent. `small` means that the model cannot call tools.
    """
    if command is not None and not traits(name).needs_command:
        raise UserError(f"--agent {name} does not take an --agent-command; remove one of the two options")
    return agent_class(name).create(command, small)
