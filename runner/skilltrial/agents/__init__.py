"""Who does the task. A new agent is one module with a `create`, and one line in the table."""

import importlib

from skilltrial.agents.protocol import Agent
from skilltrial.errors import UserError

# Imported on demand, since some of them bring in an SDK.
_MODULES = {
    "claude-code": "claude_code",
    "codex": "codex",
    "builtin": "builtin",
    "command": "command",
}
NAMES = tuple(_MODULES)


def create(name: str, *, command: str | None = None, small: bool = False) -> Agent:
    """`command` is the command agent's shell source; `small` says that the model is the local one."""
    if name not in _MODULES:
        raise UserError(f"there is no agent called {name!r}; choose one of {', '.join(NAMES)}")
    if command is not None and name != "command":
        raise UserError(f"--agent-command cannot go with --agent {name}; give only one of them")
    agent: Agent = importlib.import_module(f"{__name__}.{_MODULES[name]}").create(command, small)
    return agent
