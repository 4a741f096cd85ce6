"""`--agent acp`, with a small agent of our own in real containers."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

import support.agents
from skilltrial import transcripts
from skilltrial.agents.protocol import AgentInput
from skilltrial.app import configuration
from skilltrial.case import Task
from skilltrial.mcp_servers import McpEndpoint
from skilltrial_core.records.bundle import Ending
from support.agents import BODY, PROMPT, shell, skill, trial
from support.in_process import cli_in_process
from support.model_clouds import CHAT_KEY, Chat
from support.model_server import KEY, ModelServer, turns
from support.trials import hello_repo, keyed, tally, trials_of

SOURCE = Path(support.agents.__file__).with_name("acp_agent.py").read_text()
docker = pytest.mark.docker


def command(mode="", python="python3"):
    return shlex.join([python, "-S", "-c", SOURCE, mode])


def acp(mode="", *arguments, **options):
    return trial("acp", *(arguments or [skill()]), command=command(mode), **options)


@docker
@pytest.mark.parametrize("mode", ["", "chat"], ids=["messages", "chat completions"])
def test_several_turns_with_tools_are_one_conversation_that_holds_the_skill_once(mode):
    look = "cat ~/.agents/skills/herons/tips.txt; env; exit 3"
    script = turns(shell("acp", look), "Two\u2028herons.", shell("acp", "true"), "No cranes.")
    task = Task((PROMPT, "/clear the reeds " + "é" * 100_000))
    tried = acp(mode, skill(files={"tips.txt": "squint\n"}), script, task=task)
    assert (tried.attempt.error, tried.attempt.answer) == (None, "No cranes.")
    assert [tried.requests[-1].text.count(text) for text in (BODY, *task.turns)] == [1, 1, 1]
    assert tried.skill_detector.evidence().reached
    assert tried.usage.tokens == tried.server.served
    lines = [json.loads(line) for line in transcripts.to_json_lines(tried.attempt.transcript).splitlines()]
    assert [(one["turn"], one.get("command") or one["text"], one.get("ok")) for one in lines] == [
        (1, PROMPT, None),
        (1, look, False),
        (1, "Two\u2028herons.", None),
        (2, task.turns[1], None),
        (2, "true", True),
        (2, "No cranes.", None),
    ]
    assert lines[1]["output"].startswith("squint\n")
    assert "skilltrial-placeholder" in lines[1]["output"]
    assert KEY not in lines[1]["output"]


@docker
def test_the_control_has_its_companion_and_not_the_skill():
    task = Task((PROMPT,), companions=(skill("Look up.", "cranes"),))
    tried = acp("", None, turns(shell("acp", "cat ~/.agents/skills/*/SKILL.md"), "Done."), task=task)
    [first] = tried.requests[0].body["messages"]
    assert first["content"].endswith(f"/cranes/SKILL.md)\n\n{PROMPT}")
    assert "herons/" not in first["content"]
    assert "Look up." in tried.output
    assert not tried.skill_detector.leak_evidence().reached


@docker
def test_an_agent_that_drops_the_skill_gives_no_evidence():
    assert not acp("forgetful").skill_detector.evidence().reached


@docker
@pytest.mark.parametrize(
    ("mode", "ending", "cause"),
    [
        ("nosy", Ending.FINISHED, None),
        ("stop:max_tokens", Ending.OUT_OF_TOKENS, None),
        ("stop:max_turn_requests", Ending.OUT_OF_TURNS, None),
        ("stop:refusal", Ending.ERROR, "refused"),
        ("stop:cancelled", Ending.ERROR, "cancelled"),
        ("stop:bored", Ending.ERROR, "session/prompt is not valid ACP: stopReason"),
        ("crash", Ending.ERROR, "exited with status 1: it fell over"),
        ("flood", Ending.ERROR, "broke the protocol"),
        ("offline", Ending.ERROR, "It said: Please sign in."),
        ("future", Ending.ERROR, "speaks ACP 9"),
        ("nameless", Ending.ERROR, "session/new is not valid ACP: sessionId"),
        ("refuse:session/new", Ending.ERROR, "Authentication required; configure it to call"),
        ("refuse:session/prompt", Ending.ERROR, "session/prompt with an error"),
    ],
)
def test_each_way_that_an_acp_agent_stops_gives_the_right_ending(mode, ending, cause):
    made = acp(mode).attempt
    assert made.ending is ending
    assert cause in made.error if cause else made.error is None


@docker
def test_a_program_that_is_missing_or_speaks_no_acp_has_not_failed_the_task():
    missing, deaf = trial("acp", command="no-such-agent --acp").attempt, acp("deaf", seconds=1).attempt
    assert (missing.ending, deaf.ending) == (Ending.ERROR, Ending.ERROR)
    assert "no-such-agent: not found; install its program" in missing.error
    assert "ran out of time before it answered initialize" in deaf.error


@docker
def test_time_runs_out_in_a_tool_and_the_call_is_kept():
    made = acp("", skill(), turns(shell("acp", "sleep 600")), seconds=5).attempt
    assert (made.ending, made.error) == (Ending.OUT_OF_TIME, None)
    last = transcripts.events(made.transcript)[-1]
    assert (last.command, last.ok) == ("sleep 600", None)


@docker
def test_the_limit_on_model_calls_holds():
    task = Task((PROMPT,), max_turns=2)
    endless = acp("", skill(), turns(shell("acp", "true")), task=task).attempt
    in_time = acp("", skill(), turns(shell("acp", "true"), "Done."), task=task).attempt
    assert (endless.ending, in_time.ending) == (Ending.OUT_OF_TURNS, Ending.FINISHED)


def obedient(request):
    return "good" if "Say heron" in json.dumps(request.body) else "bad"


@pytest.mark.parametrize("chat", [False, True], ids=["claude", "openai:"])
def test_a_whole_run_shows_that_only_one_arm_had_the_skill(tmp_path, chat):
    repo = hello_repo(tmp_path, "Say heron.")
    with Chat(obedient) if chat else ModelServer(obedient, key=KEY) as server:
        agent = ["--agent", "acp", "--agent-command", command("chat" * chat, sys.executable)]
        agent += ["--model", "openai:m"] * chat
        env = server.env if chat else keyed(server)
        done = cli_in_process(
            repo, "run", "hello", *agent, "--trials", 2, "--sandbox", "worktree", env=env, real_sandboxes=True
        )
    assert done.returncode == 0, done.stderr
    results, bundle = repo.report("hello.results.json"), repo.report("hello.bundle.json")
    assert (results["agent"], tally(results)) == ("acp", (2, 0, 0, 0))
    assert results["arms"]["new"]["tokens"]["output"] == 14
    reached = {(one["arm"], one["run"]["evidence"]["reached"]) for one in trials_of(bundle)}
    assert reached == {("new", True), ("none", False)}
    assert CHAT_KEY not in json.dumps(bundle)


def test_compare_runs_the_acp_agent_with_its_command(tmp_path):
    repo = hello_repo(tmp_path, "Say heron.")
    agent = ("--agent", "acp", "--agent-command", command(python=sys.executable))
    options = (*agent, "--trials", 1, "--sandbox", "worktree")
    with ModelServer(obedient, key=KEY) as server:
        done = cli_in_process(
            repo, "compare", "hello", *options, "--json", env=keyed(server), real_sandboxes=True
        )
    assert done.returncode == 0, done.stderr
    [row] = json.loads(done.stdout)["comparisons"]
    assert (row["agent"], row["wins"], row["ties"], row["losses"], row["errors"]) == ("acp", 1, 0, 0, 0)


def test_without_a_command_or_a_key_it_says_what_is_missing(tmp_path):
    repo = hello_repo(tmp_path)
    with ModelServer() as server:
        bare = cli_in_process(repo, "run", "--agent", "acp", "--sandbox", "worktree", env=keyed(server))
    keyless = cli_in_process(repo, "run", "--agent", "acp", "--agent-command", "x", "--sandbox", "worktree")
    assert (bare.returncode, keyless.returncode) == (2, 2)
    assert "add --agent-command CMD" in bare.stderr
    assert "needs a hosted model" in keyless.stderr


@pytest.mark.parametrize(
    ("filed", "flags", "expected"),
    [
        ('agent = "acp"\nagent-command = "a"', {}, ("acp", "a")),
        ('agent = "acp"\nagent-command = "a"', {"agent": "acp"}, ("acp", "a")),
        ('agent = "acp"\nagent-command = "a"', {"agent": "command"}, ("command", None)),
        ('agent = "acp"\nagent-command = "a"', {"agent_command": "b"}, (None, "b")),
        ('agent-command = "a"', {"agent": "acp"}, ("acp", "a")),
    ],
)
def test_a_command_stays_with_the_agent_that_it_was_given_for(tmp_path, filed, flags, expected):
    (tmp_path / "skilltrial.toml").write_text(filed)
    settings = configuration.resolve_settings({"agent": None, "agent_command": None} | flags, {}, tmp_path)
    assert (settings.agent, settings.agent_command) == expected


@docker
def test_an_mcp_server_is_named_in_the_session(monkeypatch):
    servers = (McpEndpoint("reeds", "cat", ("-u",), (("A", "b"),)),)
    monkeypatch.setattr(support.agents, "AgentInput", partial(AgentInput, servers=servers))
    tried = acp("", skill(), turns(shell("acp", 'echo "$SERVERS"'), "Done."))
    assert json.loads(tried.output) == [
        {"name": "reeds", "command": "cat", "args": ["-u"], "env": [{"name": "A", "value": "b"}]}
    ]


@docker
def test_a_mock_answers_on_stdio(tmp_path):
    call = {"id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"word": "héron"}}}
    sent = [{"jsonrpc": "2.0"} | one for one in ({"method": "notifications/initialized"}, call)]
    lines = shlex.join(json.dumps(one, ensure_ascii=False) for one in sent)
    start = """eval "$(printf %s "$SERVERS" | jq -r '.[0] | [.command] + .args | @sh')" """
    case = "---\nmcp: {pond: {tools: {echo: 'Heard {{input.word}}'}}}\n---\n## Prompt\nAsk.\n"
    repo = hello_repo(tmp_path).write({"tests/skills/hello/greet/case.md": case})
    with ModelServer(turns(shell("acp", f"printf '%s\\n' {lines} | {start}"), "Done.")) as server:
        agent = ["--agent", "acp", "--agent-command", command()]
        repo.cli("run", "hello", *agent, "--trials", 1, env=keyed(server))
    assert json.loads(server.requests[-1].tool_results[-1])["result"]["content"][0]["text"] == "Heard héron"
