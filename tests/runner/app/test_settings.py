import click
import pytest
from click.testing import CliRunner

from skilltrial import api
from skilltrial.agents import selection as models
from skilltrial.app import configuration
from skilltrial.app import options as shared
from skilltrial.cli import options
from skilltrial.errors import UserError
from skilltrial.models.providers import local
from skilltrial.settings import Settings
from support.repos import Repo

KEY = {"ANTHROPIC_API_KEY": "made-up"}
TOKEN = {"CLAUDE_CODE_OAUTH_TOKEN": "made-up"}
URL = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}
HAIKU = "claude-haiku-4-5-20251001"


def settings(root, toml, *args, **env):
    @click.command()
    @options.grouped(shared=options.all_except())
    def command(**given):
        return configuration.resolve_settings(shared.shared_values(given), env, root)

    (root / "skilltrial.toml").write_bytes(toml.encode())
    return CliRunner().invoke(command, args, standalone_mode=False, catch_exceptions=False).return_value


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    toml = 'trials = 1\njobs = 1\nmodel = "filed"'
    chosen = settings(tmp_path, toml, "--trials", "3", SKILLTRIAL_TRIALS="2", SKILLTRIAL_JOBS="2")
    assert (chosen.trials, chosen.jobs, chosen.model, chosen.gate) == (3, 2, "filed", "regression")


def test_the_file_reads_as_people_save_it(tmp_path):
    lines = ['Judge_Model = "é"', "stop-early = true", 'case = ["A", "B"]', 'out = "o"', 'shard = "1/2"']
    toml = "\ufeff" + "\r\n".join(lines)
    assert settings(tmp_path, toml) == Settings(
        judge_model="é", stop_early=True, case=("A", "B"), out=tmp_path / "o", shard=(1, 2)
    )


def test_a_bad_variable_is_named_unless_a_flag_stands_in_for_it(tmp_path):
    with pytest.raises(UserError, match="SKILLTRIAL_TRIALS: 'many' is not"):
        settings(tmp_path, "", SKILLTRIAL_TRIALS="many")
    chosen = settings(tmp_path, "", "--trials=1", SKILLTRIAL_TRIALS="many", SKILLTRIAL_CASE="a b")
    assert (chosen.trials, chosen.case) == (1, ("a", "b"))
    assert not settings(tmp_path, "fresh = true", SKILLTRIAL_FRESH="0").fresh


def test_the_file_may_set_only_what_is_known_to_be_safe(tmp_path, monkeypatch):
    monkeypatch.setitem(shared.OPTIONS, "mount", {})
    with pytest.raises(UserError, match="needs the consent"):
        configuration.resolve_settings(
            {"trials": None}, {}, Repo(tmp_path).write({"skilltrial.toml": 'mount = "/"'}).root
        )


def test_the_python_api_takes_every_option_of_run():
    keywords = {*api.RunOptions.__annotations__, "dry_run"}
    assert keywords == {name.replace("-", "_") for name in shared.RUN_OPTIONS}


def test_an_agent_on_the_command_line_replaces_the_files_agent_whole(tmp_path):
    assert settings(tmp_path, 'agent-command = "x"', "--agent", "builtin").agent_command is None
    assert settings(tmp_path, 'agent = "builtin"', "--agent-command", "x").agent is None


@pytest.mark.parametrize(
    ("chosen", "environ", "expected"),
    [
        ({}, {}, ("builtin", local.MODEL, local.MODEL)),
        ({}, KEY, ("claude-code", HAIKU, HAIKU)),
        ({}, TOKEN, ("claude-code", HAIKU, HAIKU)),
        ({"model": "m"}, KEY, ("claude-code", "m", "m")),
        ({"model": "m", "judge_model": "j"}, URL, ("builtin", "m", "j")),
        ({"model": "local"}, KEY | {"CI": "1"}, ("builtin", local.MODEL, local.MODEL)),
        ({"agent": "builtin"}, {"CI": "1"}, ("builtin", local.MODEL, local.MODEL)),
        ({"agent_command": "x"}, {}, ("command", None, local.MODEL)),
        ({"agent_command": "x"}, TOKEN, ("command", None, HAIKU)),
        ({"agent": "codex", "model": "g"}, KEY | {"OPENAI_API_KEY": "made-up"}, ("codex", "g", HAIKU)),
    ],
)
def test_the_agent_and_models_follow_from_the_keys(chosen, environ, expected):
    choice = models.select_models(Settings(**chosen), environ, needs_judge=True)
    assert (choice.agent_name, choice.agent and choice.agent.model, choice.judge.model) == expected


@pytest.mark.parametrize(
    ("chosen", "environ", "words"),
    [
        ({"model": "m"}, {}, "needs a key"),
        ({"judge_model": "j"}, {}, "needs a key"),
        ({"agent": "claude-code"}, {}, "ANTHROPIC_API_KEY"),
        ({"agent": "builtin"}, TOKEN, "subscription"),
        ({"agent": "builtin"}, URL, "--model"),
        ({"agent": "codex"}, KEY, "OPENAI_API_KEY"),
        ({}, KEY | {"ANTHROPIC_BASE_URL": "localhost:80"}, "URL"),
        ({}, {"ANTHROPIC_API_KEY": "made\nup"}, "line break"),
    ],
)
def test_a_model_that_cannot_be_reached_is_refused(chosen, environ, words):
    with pytest.raises(UserError, match=words):
        models.select_models(Settings(**chosen), environ, needs_judge=True)
