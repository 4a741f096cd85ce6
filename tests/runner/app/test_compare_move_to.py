"""`compare --move-to`: the same text as a skill that the agent must find, and in an instruction file."""

import json

import pytest

from skilltrial_core.records.bundle import Tokens
from support.in_process import cli_in_process
from support.model_server import KEY, Call, ModelServer, Reply
from support.repos import Repo
from support.trials import case_files, keyed, skill_files

BODY = "Greet everyone with the word good, as in ${CLAUDE_SKILL_DIR}/examples.md."
MOVED = "Greet everyone with the word good, as in .agents/docs/hello/examples.md."
OTHER_RULE = "Keep every answer shorter than one line."
OPTIONS = ("--agent", "builtin", "--sandbox", "worktree")


def hello_repo(root, instructions=OTHER_RULE):
    files = skill_files(BODY) | {"skills/hello/examples.md": "good day", "AGENTS.md": instructions}
    return Repo(root).write(files | case_files()).commit()


def respond(request):
    """Follow the text if it is in the request, and never look for a skill."""
    return (
        Reply("good", tokens=Tokens(input=300)) if MOVED in request.text else Reply("hi", tokens=Tokens(100))
    )


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    repo = hello_repo(tmp_path_factory.mktemp("repo"))
    with ModelServer(respond, key=KEY) as server:
        done = cli_in_process(repo, "compare", "hello", "--move-to", "AGENTS.md", *OPTIONS, env=keyed(server))
    assert done.returncode == 0, done.stderr
    return repo, done, server.requests


def test_every_arm_has_the_rest_of_the_file_and_at_most_one_copy_of_the_text(compared):
    _, _, requests = compared
    assert all(request.text.count(OTHER_RULE) == 1 for request in requests)
    arms = {(MOVED in request.text, "- hello: A skill for tests." in request.text) for request in requests}
    assert arms == {(True, False), (False, True), (False, False)}


def test_the_answer_has_success_and_tokens_side_by_side(compared):
    repo, done, _ = compared
    printed = " ".join(done.stdout.split())
    assert "Should this be a skill, or go in AGENTS.md? The text works better in AGENTS.md." in printed
    assert "in AGENTS.md better 100% 300" in printed
    document = repo.report("hello.compare.json")
    placement = document["placement"]
    assert (document["winner"], document["comparisons"][0]["finding"]) == ("AGENTS.md", "better")
    assert placement["skill_loaded"] == {"loaded": 0, "trials": 5}
    assert [placement[place]["subject"]["success_rate"] for place in ("as_skill", "in_file")] == [0, 1]
    assert repo.git("status", "--porcelain") == ""


@pytest.fixture(scope="module")
def long_file_repo(tmp_path_factory):
    return hello_repo(tmp_path_factory.mktemp("long"), instructions=f"{OTHER_RULE}\n" * 799)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hello", "--move-to", "README.md"), "name an instruction file"),
        (("AGENTS.md", "--move-to", "AGENTS.md"), "takes the text of a skill"),
        (("hello", "--move-to", "AGENTS.md", "--draft", "main"), "no --draft"),
        (("hello", "--move-to", "AGENTS.md", "--agent-command", "true"), "--move-to cannot be used"),
        (("hello", "--move-to", "GEMINI.md", "--agent", "claude-code"), "does not read GEMINI.md"),
        (("hello", "--move-to", "AGENTS.md", "--agent", "codex", "--model", "m"), "longer than the 32,768"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused_before_any_model_call(
    long_file_repo, arguments, message
):
    with ModelServer() as server:
        env = keyed(server) | {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.url}
        done = cli_in_process(long_file_repo, "compare", *arguments, "--sandbox", "worktree", env=env)
    assert (done.returncode, server.requests) == (2, [])
    assert message in " ".join(done.stderr.split())


def test_in_a_checkout_the_moved_text_is_no_change_to_git_or_to_the_verifier(tmp_path):
    verifier = f'[ "$(cat "$ANSWER")" = "status:" ] && [ "$(cat AGENTS.md)" = "{OTHER_RULE}" ]'
    case = case_files(verifier=verifier)
    case["tests/skills/hello/greet/case.md"] = "---\nrepository: true\n---\n## Prompt\nGreet.\n"
    repo = hello_repo(tmp_path).write(case).commit()
    status = Reply(calls=[Call("bash", {"command": "echo status:$(git status --short)"})])
    arguments = ("compare", "hello", "--move-to", "AGENTS.md", "--trials", 1, "--json", *OPTIONS)
    with ModelServer(lambda request: request.tool_results[0] if request.turn else status) as server:
        done = cli_in_process(repo, *arguments, env=keyed(server))
    placement = json.loads(done.stdout)["placement"]
    assert any(MOVED in request.text for request in server.requests)
    assert [placement[place]["subject"]["success_rate"] for place in ("as_skill", "in_file")] == [1, 1]


def test_a_dry_run_counts_three_arms_even_if_the_file_does_not_exist(tmp_path):
    arguments = ("compare", "hello", "--move-to", "CLAUDE.md", "--dry-run", "--json", *OPTIONS)
    with ModelServer() as server:
        done = cli_in_process(hello_repo(tmp_path), *arguments, env=keyed(server))
    assert json.loads(done.stdout)["skills"][0]["arms"] == ["new", "in CLAUDE.md", "none"]
