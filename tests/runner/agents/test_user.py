"""A simulated user, from `case.md` to the results, with every kind of agent."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

import support
from skilltrial.case import Case, Grading, Task, UserSpec
from skilltrial.errors import UserError
from skilltrial.sources.formats.case_md import sections
from skilltrial.tree import digest_of
from skilltrial.user import prompt
from skilltrial.user.redactor import TranscriptRedactor
from skilltrial.user.simulated_user import SimulatedUser
from skilltrial_core.records.bundle import Step, StepKind, Tokens
from support.agents import PROMPT, model_of, skill
from support.in_process import cli_in_process
from support.model_server import KEY, MODEL, Call, ModelServer, Reply, Status, turns
from support.repos import REUSING, Repo
from support.trials import keyed, skill_files, tally, trials_of

BRIEF = "You mean the mill pond. Your dog is called Biscuit."
CASE = "tests/skills/hello/pond"
SPENT = Tokens(input=1000, output=3)
ASKING = 'if [ "$TURN" = 1 ] && [ -n "$SKILL_DIR" ]; then echo "Which pond?"; else cat; fi'
WORKTREE = ("--sandbox", "worktree")


def case(brief=BRIEF, head=""):
    return {
        f"{CASE}/case.md": f"{head}## Prompt\n{PROMPT}\n\n## User\n{brief}\n",
        f"{CASE}/verifier/verify.sh": 'grep -q mill "$ANSWER"\n',
    }


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo").write(skill_files("Ask before you count any bird.") | case()).commit()


def is_user(request):
    return "gave a task to an AI assistant" in request.text


def with_user(agent=lambda request: "Done.", *, delay=0):
    """The user answers whenever the last thing said to it holds a question."""

    def respond(request):
        if not is_user(request):
            return agent(request)
        waiting = "?" in request.text.rpartition("The assistant:\n")[2].split("\n\n")[0]
        said = {"last_message": "question" if waiting else "result"}
        if "<person>" in request.text:
            said = {"reply": "The mill pond."}
        if "StructuredOutput" in request.tools:
            return Reply(calls=[Call("StructuredOutput", said)], tokens=SPENT)
        return Reply(json.dumps(said), tokens=SPENT, delay=delay)

    return respond


def run(repo, server, *options, env=None, cli=Repo.cli):
    done = cli(repo, "run", "hello", "--trials", 1, "--json", *options, env=env or keyed(server))
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["skills"][0]


def run_command(repo, server, *options, cli=cli_in_process):
    return run(repo, server, "--agent-command", ASKING, "--sandbox", REUSING, *options, cli=cli)


def run_in_a_worktree(repo, server, *options):
    return run(repo, server, *options, *WORKTREE, cli=partial(cli_in_process, real_sandboxes=True))


def run_of(repo, arm="new"):
    return trials_of(repo.report("hello.bundle.json"), arm)[0]["run"]


def said_by_the_user(repo):
    return [step["text"] for step in run_of(repo)["transcript"] if step["kind"] == "user"]


def test_the_user_answers_has_its_own_cost_and_is_part_of_the_stored_key(repo):
    with ModelServer(with_user(), key=KEY) as server:
        plan = run_command(repo, server, "--dry-run")
        assert plan["user_calls"] == 2 * 17
        results = run_command(repo, server, "--budget", 1)
        assert tally(results) == (1, 0, 0, 0)
        assert said_by_the_user(repo) == [PROMPT, "The mill pond."]
        assert results["arms"]["new"]["tokens"] is None
        spending = results["spending"]
        assert spending["user"]["tokens"]["total"] == spending["fresh"]["tokens"]["total"] == 4 * SPENT.total
        assert spending["lost"]["tokens"] is None
        assert "<dt>Simulated user</dt>" in (repo.root / "tests/.reports/hello.html").read_text()

        assert run_command(repo, server, "--dry-run", cli=Repo.cli)["trials_reused"] == 2
        assert (
            run_command(repo, server, "--dry-run", "--judge-model", "claude-opus-4-5")["trials_reused"] == 0
        )
        repo.write(case("You mean the duck pond."))
        assert run_command(repo, server, "--dry-run")["trials_reused"] == 0
        regraded = cli_in_process(repo, "regrade", "hello", *WORKTREE)
        assert "whose task is unchanged" in regraded.stderr


@pytest.mark.parametrize("question", ["compare", "blame", "ablate"])
def test_the_estimate_and_the_total_of_a_question_include_the_user(repo, question):
    repo.write(skill_files("Ask before you count a bird."))
    args = (question, "hello", "--trials", 1, "--agent-command", ASKING, *WORKTREE, "--json")
    with ModelServer(with_user(), key=KEY) as server:
        plan = json.loads(cli_in_process(repo, *args, "--dry-run", env=keyed(server)).stdout)["skills"][0]
        assert plan["user_calls"] == 2 * 17
        done = cli_in_process(repo, *args, "--budget", 0.02, env=keyed(server))
        spent = json.loads(done.stdout)["inquiry"]["spent"]
        assert server.requests and all(map(is_user, server.requests))
        assert spent["tokens"]["total"] == len(server.requests) * SPENT.total
        assert spent["cost_usd"] == pytest.approx(len(server.requests) * 0.001015)


def test_the_turns_are_bounded_and_the_users_time_is_not_the_agents(repo):
    repo.write(case(head="---\nuser_turns: 1\ntimeout: 3\n---\n"))
    command = "sleep 0.7; echo 'The mill pond?'"
    # A reply of the user takes two model calls, which together are longer than the timeout.
    with ModelServer(with_user(delay=1.6), key=KEY) as server:
        results = run_in_a_worktree(repo, server, "--agent-command", command, "--jobs", 2)
    made = run_of(repo)
    assert (made["ending"], made["user"]["replies"], made["user"]["cut_short"]) == ("finished", 1, True)
    assert made["seconds"] < 3
    assert any("user_turns" in notice["text"] for notice in results["notices"])


@pytest.mark.parametrize("fault", [Status(400), "Sure!"])
def test_a_user_that_gives_no_answer_is_an_error_and_not_a_loss(repo, fault):
    with ModelServer(lambda request: fault if is_user(request) else "Done.", key=KEY) as server:
        assert tally(run_command(repo, server)) == (0, 0, 0, 1)
    assert run_of(repo)["error"].startswith("the simulated user gave no answer")


@pytest.mark.docker
@pytest.mark.parametrize("agent", ["builtin", "codex"])
def test_an_agent_goes_on_in_the_same_conversation(repo, agent):
    with ModelServer(with_user(turns("Which pond?", "Seven on the mill pond.")), key=KEY) as server:
        env = keyed(server) | {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.url}
        run(repo, server, "--agent", agent, "--model", model_of(agent), "--judge-model", MODEL, env=env)
    assert said_by_the_user(repo) == [PROMPT, "The mill pond."]
    assert run_of(repo)["answer"] == "Seven on the mill pond."


@pytest.mark.docker
@pytest.mark.parametrize("credential", ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"])
def test_claude_codes_question_tool_is_answered_until_the_turns_are_used_up(repo, credential):
    options = [{"label": name, "description": "A pond."} for name in ("North", "South")]
    question = {"question": "Which pond?", "header": "Pond", "multiSelect": False, "options": options}
    ask = Reply(calls=[Call("AskUserQuestion", {"questions": [question]})])
    script = turns(ask, "Using the hello skill. Are you sure?", ask, "Seven on the mill pond.")
    repo.write(case(head="---\nuser_turns: 2\n---\n"))
    repo.write({f"{CASE}/fixture/.claude/settings.json": '{"disableAllHooks": true}'})
    key = KEY if credential == "ANTHROPIC_API_KEY" else "sk-ant-oat01-made-up-0123456789"
    with ModelServer(with_user(script), key=key) as server:
        results = run(repo, server, env={credential: key, "ANTHROPIC_BASE_URL": server.url})
    assert tally(results) == (0, 1, 0, 0), run_of(repo)["error"]
    assert said_by_the_user(repo) == [PROMPT, "The mill pond.", "The mill pond."]
    users = [request for request in server.requests if is_user(request)]
    agents = [request for request in server.requests if not is_user(request)]
    answered, refused = agents[-1].tool_results
    assert '"Which pond?"="The mill pond."' in answered
    assert "The user has left" in refused
    assert "- North: A pond." in users[0].text
    assert not any("Biscuit" in request.text or "ExitPlanMode" in request.tools for request in agents)
    assert not any("hello skill" in request.text or "any bird" in request.text for request in users)
    assert results["spending"]["user"]["tokens"]["total"] == len(users) * SPENT.total
    assert results["arms"]["new"]["tokens"]["total"] == 4 * Reply().tokens.total


def talk(*said):
    return [Step(StepKind.USER, PROMPT), *(Step(StepKind.ASSISTANT, text) for text in said)]


def test_the_user_reads_the_agents_messages_without_the_skills_name():
    rule = "Every heron that stands in the reeds must be counted twice before noon, never from a boat."
    rule += " Write each count in the book, and sign it with the date."
    question = (
        "Which of the ponds on the estate do you want the herons counted on, if the weather holds up today?"
    )
    redactor = TranscriptRedactor(Task((PROMPT,)), BRIEF, skill(f"{rule}\n\nAsk: {question}"))
    steps = [
        *talk("I will read my instructions."),
        Step(StepKind.TOOL_CALL, '{"command": "cat notes"}', "Bash"),
        Step(StepKind.TOOL_RESULT, "secret notes"),
        Step(StepKind.ASSISTANT, f"Following the herons skill: {rule}\n\n{question}"),
    ]
    _, heard = redactor.messages(steps)
    assert heard.text == f"Following [name]: {rule}\n\n{question}"


def test_a_small_model_is_asked_only_when_the_agent_asks():
    redactor = TranscriptRedactor(Task((PROMPT,)), BRIEF, skill())
    person = SimulatedUser(UserSpec(BRIEF), redactor, lambda asking: 'The mill pond." Next', small=True)
    assert person.reply(talk("Seven.")) is None
    assert person.reply(talk("Seven. Is there anything else I can count? Please let me know if so.")) is None
    assert person.reply(talk("Which pond?")) == "The mill pond."
    assert person.reply(talk("Which pond? Let me know if you cannot say.")) == "The mill pond."


def test_whether_the_agent_waits_is_decided_without_the_users_facts():
    asked = []

    def voice(asking):
        asked.append("Biscuit" in asking.system + asking.message)
        return json.dumps(
            {"last_message": "question" if "Which" in asking.message else "result", "reply": "Mill"}
        )

    person = SimulatedUser(UserSpec(BRIEF), TranscriptRedactor(Task((PROMPT,)), BRIEF, skill()), voice)
    assert (person.reply(talk("Nine, on the duck pond. Anything else?")), asked) == (None, [False])
    assert (person.reply(talk("Which pond?")), asked) == ("Mill", [False, False, True])


@pytest.mark.parametrize(
    ("said", "waiting", "reply"),
    [
        ('```json\n{"reply": " Yes. "}\n```', None, "Yes."),
        ('{"last_message": "result"}', False, None),
        ('It is: {"last_message": "question", "reply": ""}', True, None),
        ('{"last_message": ["question"], "reply": 3}', None, None),
        ("question", None, None),
    ],
)
def test_the_reply_of_the_users_model_is_parsed(said, waiting, reply):
    assert (prompt.parse_is_waiting(said), prompt.parse_reply(said)) == (waiting, reply)


def test_the_user_section_is_not_a_turn_and_its_comments_are_removed():
    parsed = sections.parse(f"## Prompt\nGo.\n## USER\n<!-- why -->\n{BRIEF}\n## Turn 2\nMore.\n", "case.md")
    assert (parsed.turns, parsed.user) == (("Go.", "More."), BRIEF)


@pytest.mark.parametrize("quoted", ["### User\nHi", "# User\nHi", "\nUser\n---\nHi", "```\n## User\n```"])
def test_a_prompt_that_quotes_a_user_stays_whole(quoted):
    parsed = sections.parse(f"## Prompt\nSum up:\n{quoted}\n", "case.md")
    assert (parsed.turns, parsed.user) == ((f"Sum up:\n{quoted}",), None)
    assert bool(parsed.notes) == quoted.startswith("#")


@pytest.mark.parametrize(
    ("head", "rest", "cause"),
    [
        ("user_turns: 0", "## User\nx", "from 1 to 50"),
        ("user_turns: 2", "", "no user"),
        ("", "## User", "empty"),
    ],
)
def test_an_invalid_user_section_is_refused(head, rest, cause):
    with pytest.raises(UserError, match=cause):
        sections.parse(f"---\n{head}\n---\n## Prompt\nGo.\n{rest}\n", "case.md")


def test_a_case_without_a_user_keeps_its_digest():
    task, grading = Task((PROMPT,)), Grading(("Counts.",))
    before = digest_of(task.digest, grading.checks_digest, grading.rubric, None)
    assert (
        Case("a", "a", task, grading).digest
        == before
        != Case("a", "a", task, grading, user=UserSpec("x")).digest
    )


def test_an_acp_agent_is_answered_within_its_conversation(repo):
    def agent(request):
        return "I saw the mill." if "The mill pond." in request.text else "Which pond?"

    program = shlex.join([sys.executable, "-S", str(Path(support.__file__).with_name("acp_agent.py")), ""])
    with ModelServer(with_user(agent), key=KEY) as server:
        run_in_a_worktree(repo, server, "--agent", "acp", "--agent-command", program)
    assert said_by_the_user(repo) == [PROMPT, "The mill pond."]
    assert run_of(repo)["answer"] == "I saw the mill."
