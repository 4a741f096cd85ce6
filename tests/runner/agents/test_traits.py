"""Commands follow an agent's traits, and no module tests for an agent's name."""

import ast
import json
from pathlib import Path

import pytest

import skilltrial
from skilltrial import agents
from support.in_process import cli_in_process
from support.model_server import ModelServer, judging
from support.trials import hello_repo, keyed

NEED_A_COMMAND = [name for name in agents.NAMES if agents.traits(name).needs_command]
ON_A_WORKTREE = ("--sandbox", "worktree", "--trials", 1, "--json")


@pytest.mark.parametrize("name", NEED_A_COMMAND)
@pytest.mark.parametrize("others", [(), ("--agent", "builtin")], ids=["alone", "beside builtin"])
def test_compare_gives_the_command_to_every_agent_that_needs_one(tmp_path, name, others):
    options = (*others, "--agent", name, "--agent-command", "true", "--dry-run", *ON_A_WORKTREE)
    with ModelServer() as server:
        done = cli_in_process(hello_repo(tmp_path), "compare", "hello", *options, env=keyed(server))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["skills"][0]["trials_to_run"] == (4 if others else 2)


def test_compare_refuses_a_command_that_none_of_its_agents_takes(tmp_path):
    done = cli_in_process(
        hello_repo(tmp_path), "compare", "hello", "--agent", "builtin", "--agent-command", "true"
    )
    assert done.returncode == 2
    assert "add --agent command or acp" in done.stderr


def test_the_judge_is_told_that_calls_were_not_recorded_only_for_the_agent_that_reports_none(tmp_path):
    repo = hello_repo(tmp_path, verifier=None, rubric="Greets warmly.")
    options = ("--agent", "builtin", "--agent", "command", "--agent-command", "echo from a command")
    with ModelServer(judging(lambda result: 0)) as server:
        cli_in_process(repo, "compare", "hello", *options, *ON_A_WORKTREE, env=keyed(server))
    pairs = [request.text for request in server.requests if "Greets warmly" in request.text]
    told = {("from a command" in text, "commands and tool calls were not recorded" in text) for text in pairs}
    assert told == {(True, True), (False, False)}


def test_only_the_table_and_each_agent_hold_the_name_of_an_agent():
    names = set(agents.NAMES) - {"command"}  # that word is also a key of many other things
    root = Path(skilltrial.__file__).parent
    texts = {
        path: path.read_text() for path in root.rglob("*.py") if not path.is_relative_to(root / "agents")
    }
    found = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path, text in texts.items()
        if any(name in text for name in names)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert found == []
