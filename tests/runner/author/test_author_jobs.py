"""An author's jobs on the engine: its sandbox, the store, the budget, and the route without tools."""

import signal
import threading
from contextlib import ExitStack

import pytest
from attrs import evolve

from skilltrial.case import ANY_HOST, Environment
from skilltrial.engine.author.jobs import AuthorJob, TextJob
from skilltrial.engine.author.runner import Author
from skilltrial.engine.author.selection import choose_author
from skilltrial.engine.context import RunContext
from skilltrial.engine.store import Store
from skilltrial.errors import UserError
from skilltrial.models.providers.access import LocalModelSpec, ModelAccess
from skilltrial.settings import Settings
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.bundle import Ending, Tokens
from support.agents import shell
from support.model_server import ModelServer, Reply, Status, at_limit, turns
from support.reporters import RecordingReporter
from support.trials import hello_repo, keyed, reuse_worktree_trials

SECRET = "made-up-secret-123"
SKILL = Tree.of({"SKILL.md": "Count the herons.\n", ".env": f"TOKEN={SECRET}\n"})
JOB = AuthorJob(
    name="cases", instructions="Write cases.", folders={"SKILL_DIR": SKILL}, variables={"SOURCE": "body"}
)
TEXT = TextJob(name="a draft", prompt="Write a rule.", opening="Rule:")
ONE_DOLLAR = Reply("Rule: count.", tokens=Tokens(input=1000))
PRICED = {"author_agent": "text", "price": ("sonnet=1000,0",)}


@pytest.fixture
def open_author(tmp_path):
    """Return a function that opens an author, as a new command would. All authors share one store."""
    with ExitStack() as cleanup:

        def open_author(environ=None, *, access=None, **options):
            settings = Settings(**{"sandbox": "worktree", **options})
            store = Store(tmp_path / "store", settings.max_age)
            context = cleanup.enter_context(RunContext.open(settings, store, RecordingReporter()))
            choice = choose_author(settings, environ or {})
            if access:
                choice = evolve(choice, selection=evolve(choice.selection, agent=access))
            return Author(context, choice)

        yield open_author


def run_one(author, job=JOB):
    [result], stopped = author.run([job])
    assert stopped is None
    return result


def attempts(job, count):
    return [evolve(job, attempt=str(number)) for number in range(count)]


def test_a_command_gets_its_input_and_leaves_a_screened_workspace(open_author, tmp_path, monkeypatch):
    reuse_worktree_trials(monkeypatch)
    monkeypatch.setenv("FOR_THE_AGENT", "value")
    command = """mkdir a b; cat > a/asked; cp "$SKILL_DIR/SKILL.md" a/; chmod 4755 a/SKILL.md; rm old
        ln -s ../a b/link; mkfifo b/pipe; cp "$SKILL_DIR/.env" b/copy
        test -d "$EVIDENCE" && echo "$SOURCE ${FOR_THE_AGENT-unset}"; cat "$SKILL_DIR/.env" """
    job = evolve(
        JOB,
        workspace=Tree.of({"old": "", ".env": "KEPT=1"}),
        folders={"SKILL_DIR": SKILL, "EVIDENCE": Tree()},
    )
    options = {"author_command": command, "agent_env": ("FOR_THE_AGENT",), "timeout": 0.001}
    result = run_one(open_author(**options), job)
    assert result.problem is None
    assert result.files == Tree.of({"a/asked": "Write cases.", ".env": "KEPT=1"}) | Tree(
        [Entry("a/SKILL.md", b"Count the herons.\n", executable=True)]
    )
    assert [each.path for each in result.rejected_in("b")] == ["b/copy", "b/link", "b/pipe"]
    assert not result.rejected_in("a")
    assert result.reply.startswith("body unset\n[masked ")
    stored = [file.read_bytes() for file in (tmp_path / "store").rglob("*") if file.is_file()]
    assert stored and not any(SECRET.encode() in content for content in stored)
    assert run_one(open_author(**options), job) == evolve(result, reused=True)


def test_a_job_is_reused_only_if_all_its_inputs_are_the_same(open_author, monkeypatch):
    reuse_worktree_trials(monkeypatch)
    author = open_author(author_command="true")
    run_one(author)
    assert author.estimate([evolve(JOB, name="other")]).jobs_reused == 1
    changes = {
        "instructions": "x",
        "workspace": SKILL,
        "folders": {},
        "variables": {},
        "attempt": "2",
        "timeout": 9,
    }
    assert author.estimate([evolve(JOB, **{name: value}) for name, value in changes.items()]).jobs_reused == 0
    for options in ({"author_command": ":"}, {"fresh": True}, {"max_age": 0}):
        assert open_author(**{"author_command": "true", **options}).estimate([JOB]).jobs_reused == 0


def test_a_command_without_a_container_is_never_reused(open_author):
    author = open_author(author_command="true")
    run_one(author)
    assert author.estimate([JOB]).jobs_reused == 0


def test_a_failed_job_leaves_nothing_and_a_slow_one_what_it_had(open_author, monkeypatch):
    reuse_worktree_trials(monkeypatch)
    author = open_author(author_command='touch made; [ "$SOURCE" ] && exit 3; sleep 60', author_timeout=2)
    (failed, slow), _ = author.run([JOB, evolve(JOB, variables={})])
    assert "status 3" in failed.problem and not failed.files
    assert (slow.problem, slow.files) == ("the author ran out of time", Tree.of({"made": ""}))
    assert author.estimate([JOB]).jobs_to_run == 1


def test_jobs_run_at_once_and_come_back_in_order(open_author):
    together = threading.Barrier(3, timeout=60)

    def respond(request):
        together.wait()
        return request.body["messages"][0]["content"]

    with ModelServer(respond) as server:
        author = open_author(keyed(server), author_agent="text", jobs=3)
        results, _ = author.run([TextJob(name=text, prompt=text) for text in "abca"])
    assert [result.reply for result in results] == list("abca")
    assert author.spent.requests == 3


def test_a_hosted_model_is_asked_for_the_opening_and_gets_no_tools(open_author):
    with ModelServer(lambda request: "Rule: count.", faults=[Status(400, "too long")]) as server:
        author = open_author(keyed(server), author_agent="text")
        failed, result, again = run_one(author, TEXT), run_one(author, TEXT), run_one(author, TEXT)
    assert "too long" in failed.problem
    assert (result.reply, result.reused, again.reused) == ("Rule: count.", False, True)
    [message] = server.requests[-1].body["messages"]
    assert message["content"].endswith("\nRule:") and not server.requests[-1].tools


def test_a_local_model_continues_the_opening(open_author):
    with ModelServer(lambda request: at_limit(request, " count")) as server:
        local_server = type("Server", (), {"start": lambda self: server.url, "close": lambda self: None})
        spec = LocalModelSpec("messages", "small", lambda advice: None, lambda reporter: local_server())
        author = open_author(access=ModelAccess("small", local_model=spec))
        result = run_one(author, evolve(TEXT, max_tokens=50))
    assert (result.reply, result.ending) == ("Rule: count", Ending.OUT_OF_TOKENS)
    assert server.requests[0].body["messages"][-1] == {"role": "assistant", "content": "Rule:"}
    assert server.requests[0].body["max_tokens"] == 50
    assert author.cost_range() is None


@pytest.mark.parametrize(("keep_usd", "reason"), [(0, "budget of $2 is spent"), (8, "budget is kept")])
def test_the_budget_stops_the_jobs_and_the_next_command_pays_only_for_the_rest(open_author, keep_usd, reason):
    jobs = attempts(TEXT, 4)
    with ModelServer(lambda request: ONE_DOLLAR) as server:
        author = open_author(keyed(server), budget=2 + keep_usd, jobs=4, **PRICED)
        results, stopped = author.run(jobs, keep_usd=keep_usd)
        assert [bool(result) for result in results] == [True, True, False, False]
        assert reason in stopped and author.spent.cost_usd == 2

        author = open_author(keyed(server), **PRICED)
        estimate = author.estimate(jobs, more_jobs=1)
        assert (estimate.jobs_to_run, estimate.jobs_reused) == (3, 2)
        assert estimate.cost_usd_low <= 3 < estimate.cost_usd_high
        assert all(author.run(jobs)[0]) and len(server.requests) == 4


def test_a_running_agent_is_stopped_at_the_part_of_the_budget_that_is_kept(open_author):
    with ModelServer(lambda request: evolve(shell("builtin", "true"), tokens=ONE_DOLLAR.tokens)) as server:
        author = open_author(keyed(server), budget=10, **PRICED | {"author_agent": "builtin"})
        results, stopped = author.run([JOB], keep_usd=7)
    assert results == [None] and "budget is kept" in stopped
    assert len(server.requests) == 3
    assert author.estimate([JOB]).jobs_to_run == 1


def test_a_wrong_key_is_a_usage_error(open_author):
    with ModelServer(key="other") as server, pytest.raises(UserError, match="401"):
        open_author(keyed(server), author_agent="text").run([TEXT])


def test_an_interrupt_keeps_the_finished_jobs(open_author):
    def respond(request):
        if len(server.requests) == 1:
            return "Done."
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return Reply("Too late.", delay=60)

    jobs = attempts(TEXT, 2)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ModelServer(respond) as server, ExitStack() as cleanup:
        cleanup.callback(signal.signal, signal.SIGINT, previous)
        with pytest.raises(KeyboardInterrupt):
            open_author(keyed(server), author_agent="text", jobs=1).run(jobs)
        assert open_author(keyed(server), author_agent="text").estimate(jobs).jobs_reused == 1


def test_agent_env_cannot_give_a_skill_dir_to_the_arm_without_the_skill(tmp_path):
    seen = tmp_path / "seen"
    options = ("--sandbox", "worktree", "--trials", "1", "--agent-env", "SKILL_DIR", "--agent-command")
    command = f'basename "${{SKILL_DIR-unset}}" >> {seen}'
    hello_repo(tmp_path / "repo").cli("run", *options, command, env={"SKILL_DIR": "/from/the/host"})
    assert sorted(seen.read_text().split()) == ["hello", "unset"]


@pytest.mark.docker
def test_the_real_claude_code_writes_a_case_in_a_container(open_author):
    write = """mkdir -p herons; echo "$SOURCE $(id -u) ${HTTPS_PROXY-no network}" > herons/case.md
        cat "$SKILL_DIR/SKILL.md" >> herons/case.md; touch "$SKILL_DIR/new" 2>&1"""
    job = evolve(JOB, environment=Environment(root=True, hosts=(ANY_HOST,)))
    with ModelServer(turns(shell("claude-code", write), "I wrote one case.")) as server:
        author = open_author(keyed(server), sandbox="docker", budget=5)
        result = run_one(author, job)
    assert result.files == Tree.of({"herons/case.md": "body 1000 no network\nCount the herons.\n"})
    assert (result.reply, result.problem) == ("I wrote one case.", None)
    assert result.usage.tokens == server.served and author.spent.cost_usd > 0
    first, last = server.requests
    assert first.body["model"] == author.name == "claude-sonnet-5-6"
    assert (
        "Write cases." in first.text and "herons" not in first.text
    )  # The skill is data, and is not loaded.
    assert "Read-only file system" in last.tool_results[0]
