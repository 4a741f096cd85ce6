import pytest

from skilltrial import agents, limits
from skilltrial.agents.protocol import AgentInput
from skilltrial.case import Environment, Task
from skilltrial.errors import UserError
from skilltrial_core.records.bundle import Ending
from support.agents import skill, trial
from support.model_server import KEY, MODEL
from support.sandboxes import open_sandbox, within

docker = pytest.mark.docker


def run(command, mounted=None, *, task=None, seconds=60, variables=None):
    task = task or Task(("-n the prompt, é\n",))
    mounts = [*task.companions, *filter(None, [mounted])]
    with open_sandbox(environment=task.environment, skills=mounts) as sandbox:
        assignment = AgentInput(task, mounted, 4, None, within(seconds), variables or {})
        return agents.create("command", command=command).run(sandbox, assignment, None)


@docker
def test_it_gets_the_prompt_the_skill_and_the_trial_and_its_stdout_is_the_answer():
    made = run(
        'cat; echo "$TRIAL $PWD ${ANTHROPIC_BASE_URL-no model}"; head -2 "$SKILL_DIR/SKILL.md"; echo log >&2',
        skill(),
    )
    assert made.answer == "-n the prompt, é\n4 /workspace no model\n---\nname: herons\n"
    assert (made.ending, made.skill_readable) == (Ending.FINISHED, True)
    assert [step.text for step in made.transcript if step.kind == "log"] == ["log"]


@docker
def test_the_control_has_its_companions_and_no_skill_dir():
    task = Task(("Go.",), companions=(skill(name="a"), skill(name="b")))
    command = (
        'echo "${SKILL_DIR-unset}"; IFS=:; for d in $COMPANION_SKILL_DIRS; do grep ^name "$d/SKILL.md"; done'
    )
    made = run(command, task=task)
    assert (made.answer, made.skill_readable) == ("unset\nname: a\nname: b\n", False)


@docker
def test_each_turn_is_an_invocation_in_the_same_workspace():
    made = run('echo "$TURN $(cat)" >> seen; cat seen', task=Task(("one", "two")))
    assert made.answer == "1 one\n2 two\n"


@docker
def test_a_failure_is_an_error_that_ends_the_conversation():
    made = run("echo partial $TURN; echo 'no such model' >&2; exit 7", task=Task(("one", "two")))
    assert (made.ending, made.answer) == (Ending.ERROR, "partial 1\n")
    assert made.error == "the command exited with status 7: no such model"


@docker
def test_running_out_of_time_or_memory_is_not_an_error():
    assert run("sleep 600", seconds=0.3).ending is Ending.OUT_OF_TIME
    task = Task(("Go.",), environment=Environment(memory_mb=96))
    made = run("python3 -c 'x = [bytearray(b\"x\") * 2**24 for _ in range(64)]'", task=task)
    assert (made.ending, made.error) == (Ending.OUT_OF_MEMORY, None)


@docker
def test_long_binary_output_is_cut_and_keeps_its_end():
    made = run(r"printf '\377start'; head -c 50000000 /dev/zero | tr '\0' x; printf end")
    assert made.answer.startswith("\ufffdstart")
    assert made.answer.endswith("end")
    assert "bytes cut" in made.answer
    assert len(made.answer) < limits.VERIFIER_ANSWER_BYTES + 100
    assert len(made.transcript[-1].text) < limits.VERIFIER_ANSWER_BYTES + 100


@docker
def test_with_a_key_its_calls_go_through_the_gateway_and_it_never_sees_the_key():
    command = (
        'printf \'{"model": "%s", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}\' '
        '"$ANTHROPIC_MODEL" |'
        'curl -s "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY" -d @-; env'
    )
    tried = trial("command", skill(), command=command)
    assert "Done." in tried.attempt.answer
    assert KEY not in tried.attempt.answer
    assert tried.requests[0].body["model"] == MODEL
    assert tried.usage.tokens == tried.server.served


@pytest.mark.parametrize(
    ("name", "command", "message"),
    [
        ("command", " ", "--agent-command CMD"),
        ("codex", "cat", "remove one of the two"),
        ("gemini", None, "choose one of"),
    ],
)
def test_a_wrong_choice_of_agent_says_what_to_do(name, command, message):
    with pytest.raises(UserError, match=message):
        agents.create(name, command=command)


def test_agents_that_could_run_differently_have_different_identities():
    made = [agents.create(name) for name in ("claude-code", "codex", "builtin")]
    made += [agents.create("builtin", small=True), *(agents.create("command", command=c) for c in "ab")]
    assert len({agent.identity for agent in made}) == len(made)
