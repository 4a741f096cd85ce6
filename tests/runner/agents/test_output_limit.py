"""An agent's own output limit fails its trial. A cut by the server makes the trial an error."""

import json
import shlex
import sys

import pytest

from skilltrial.agents import conversation
from skilltrial_core.records.bundle import Ending
from support.agents import trial
from support.in_process import cli_in_process
from support.model_server import ModelServer, Reply, at_limit
from support.trials import hello_repo, keyed

# It prints whatever text it gets, and exits 0 even if its call fails.
CARELESS_AGENT = """
import json, os, urllib.request
turn = {"role": "user", "content": "with" if "SKILL_DIR" in os.environ else "without"}
body = json.dumps({"model": os.environ["ANTHROPIC_MODEL"], "max_tokens": 64, "messages": [turn]}).encode()
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
try:
    print(json.load(urllib.request.urlopen(url, body))["content"])
except OSError:
    print("good")
"""


@pytest.mark.docker
def test_claude_code_goes_on_after_its_limit_and_the_answer_has_both_parts():
    tried = trial("claude-code", None, lambda r: "ey herons." if r.turn else at_limit(r, "Two gr"))
    assert (tried.attempt.ending, tried.attempt.answer) == (Ending.FINISHED, "Two grey herons.")


@pytest.mark.docker
def test_claude_code_runs_out_of_tokens_on_a_reply_that_never_ends():
    tried = trial("claude-code", None, lambda request: at_limit(request, "Two"))
    assert (tried.attempt.ending, tried.attempt.error) == (Ending.OUT_OF_TOKENS, None)


def test_a_cut_reply_is_not_graded_even_if_the_agent_passes_it_on(tmp_path):
    def respond(request):
        return (
            Reply("good", stop_reason="max_tokens")
            if "without" in request.text
            else at_limit(request, "good")
        )

    repo = hello_repo(tmp_path)
    agent = shlex.join([sys.executable, "-S", "-c", CARELESS_AGENT])
    options = ["--agent-command", agent, "--sandbox", "worktree", "--trials", "1", "--json"]
    with ModelServer(respond) as server:
        done = cli_in_process(repo, "run", "hello", *options, env=keyed(server))
    arms = json.loads(done.stdout)["skills"][0]["arms"]
    assert (arms["new"]["errors"], arms["new"]["success_rate"], arms["none"]["errors"]) == (0, 0, 1)
    assert "cut the reply off" in done.stdout + done.stderr


def test_an_empty_last_turn_does_not_erase_the_answer_before_it():
    def take(number, prompt, transcript):
        return conversation.TurnState("Two herons." if number == 1 else " ", Ending.FINISHED)

    assert conversation.run_conversation(["Count them.", "Thanks."], take).answer == "Two herons."
