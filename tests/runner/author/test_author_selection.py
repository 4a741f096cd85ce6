"""Which agent and model become the author."""

import sys
from types import ModuleType

import pytest

from skilltrial.app import configuration
from skilltrial.engine.author.selection import choose_author, has_author
from skilltrial.errors import UserError
from skilltrial.settings import Settings

KEY = {"ANTHROPIC_API_KEY": "made-up"}
TOKEN = {"CLAUDE_CODE_OAUTH_TOKEN": "made-up"}
OPENAI = {"OPENAI_API_KEY": "made-up"}
OWN_SERVER = {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}
SONNET, OPUS, LOCAL = "claude-sonnet-5-6", "claude-opus-5-6", "SmolLM3-3B"


@pytest.mark.parametrize(
    ("options", "environ", "agent", "model"),
    [
        ({}, KEY, "claude-code", SONNET),
        ({}, TOKEN, "claude-code", SONNET),
        ({}, VERTEX, "claude-code", f"vertex:{SONNET}"),
        ({"model": "claude-sonnet-4-5"}, KEY, "claude-code", OPUS),
        ({"model": "opus"}, KEY, "claude-code", OPUS),
        ({"agent": "builtin"}, KEY, "builtin", SONNET),
        ({"agent_command": "mine"}, KEY, "claude-code", SONNET),
        ({"agent": "acp", "agent_command": "mine"}, KEY, "claude-code", SONNET),
        ({}, OPENAI, "builtin", "openai:gpt-6-sol"),
        ({"agent": "codex", "model": "gpt-6-luna"}, OPENAI | KEY, "codex", "gpt-6-sol"),
        ({"agent": "codex", "author_model": "opus"}, OPENAI | KEY, "claude-code", OPUS),
        ({"author_agent": "codex", "model": "haiku"}, OPENAI | KEY, "codex", "gpt-6-sol"),
        ({"model": "openai:gpt-6-luna"}, OWN_SERVER, "builtin", "openai:gpt-6-luna"),
        ({"agent": "builtin", "model": "local", "author_model": "opus"}, TOKEN, "claude-code", OPUS),
        ({"model": "local", "author_agent": "claude-code"}, KEY, "claude-code", SONNET),
        ({"author_agent": "builtin"}, {}, "builtin", LOCAL),
        ({"author_command": "mine"}, {"CI": "1"}, "command", None),
        ({"author_command": "mine", "model": "haiku"}, {}, "command", None),
        ({"author_command": "mine"}, KEY, "command", SONNET),
        ({"author_command": "mine", "author_agent": "acp"}, KEY, "acp", SONNET),
    ],
)
def test_an_author_with_tools_gets_a_more_capable_model(options, environ, agent, model, monkeypatch):
    # Creating the ACP agent imports its client, which is slow and has no part in the choice.
    monkeypatch.setitem(sys.modules, "skilltrial.agents.acp.client", ModuleType("client"))
    choice = choose_author(Settings(**options), environ)
    assert (choice.selection.agent_name, choice.access and choice.access.model) == (agent, model)
    assert choice.uses_tools
    assert choice.name == (agent if choice.command else model)


@pytest.mark.parametrize(
    ("options", "environ", "model"),
    [
        ({}, {}, LOCAL),
        ({"model": "local", "agent": "builtin"}, KEY, LOCAL),
        ({"author_model": "local", "author_agent": "builtin"}, {}, "SmolLM2-360M-Instruct"),
        ({"author_model": "openai:small", "author_agent": "text"}, OWN_SERVER, "openai:small"),
    ],
)
def test_a_model_without_usable_tools_is_asked_for_text(options, environ, model):
    choice = choose_author(Settings(**options), environ)
    assert (choice.name, choice.uses_tools) == (model, False)


@pytest.mark.parametrize(
    ("options", "environ", "message"),
    [
        ({}, {"CI": "1"}, "--author-model SmolLM3-3B"),
        ({"author_model": "sonnet"}, {}, "sonnet needs a key.*--author-model SmolLM3-3B"),
        ({"author_model": "sonnet", "author_command": "mine"}, {}, "sonnet needs a key"),
        ({"author_command": " "}, {}, "add --author-command CMD"),
        ({"author_agent": "codex", "author_command": "mine"}, OPENAI, "does not take an --author-command"),
        ({"author_agent": "text", "author_command": "mine"}, {}, "takes no --author-command"),
        ({"author_agent": "text"}, TOKEN, "works only with --author-agent claude-code"),
        ({"author_agent": "codex", "author_model": "opus"}, OPENAI, "cannot use the model opus"),
    ],
)
def test_an_author_that_cannot_work_is_refused_with_its_own_options(options, environ, message):
    with pytest.raises(UserError, match=message):
        choose_author(Settings(**options), environ)


@pytest.mark.parametrize(
    ("options", "environ", "available"),
    [
        ({}, {}, False),
        ({"model": "local", "agent_command": "mine"}, {}, False),
        ({"model": "haiku"}, {}, False),
        ({}, OWN_SERVER, False),
        ({}, TOKEN, True),
        ({"model": "gpt-6-luna", "agent": "codex"}, OPENAI, True),
        ({"author_model": LOCAL}, {}, True),
        ({"author_command": "mine"}, {}, True),
    ],
)
def test_there_is_an_author_if_one_is_named_or_has_a_key(options, environ, available):
    assert has_author(Settings(**options), environ) is available


def test_a_flag_or_a_variable_replaces_the_files_author(tmp_path):
    (tmp_path / "skilltrial.toml").write_text('author-command = "mine"\nauthor-model = "filed"')
    given = {"author_agent": "text", "author_command": None, "author_model": None}
    settings = configuration.resolve_settings(given, {"SKILLTRIAL_AUTHOR_MODEL": "opus"}, tmp_path)
    assert settings == Settings(author_agent="text", author_model="opus")
