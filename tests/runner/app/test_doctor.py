import json

import pytest

from support.in_process import cli_in_process
from support.model_server import KEY, MODEL, ModelServer, Status, judging
from support.repos import Repo
from support.trials import hello_repo, keyed


def findings(repo, *args, env, cli=cli_in_process):
    done = cli(repo, "doctor", "--json", *args, env=env)
    return done.returncode, {check["name"]: check for check in json.loads(done.stdout)["checks"]}


@pytest.mark.docker
def test_a_machine_in_order_passes_with_one_call_as_the_agent_and_one_as_the_judge(tmp_path):
    with ModelServer(judging(len), key=KEY, models=[MODEL]) as server:
        status, found = findings(hello_repo(tmp_path), env=keyed(server), cli=Repo.cli)
    assert (status, list(found), len(server.requests)) == (0, ["git", "docker", "images", "key", "model"], 2)
    as_agent, as_judge = server.requests
    assert as_agent.tools
    assert as_judge.judged
    assert "format" in as_judge.body["output_config"]


@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        (lambda request: Status(400, "No such version.") if request.judged else "OK", "as the judge"),
        (lambda request: "I would say A.", "could not be read"),
        (
            lambda request: Status(400, "It does not support tools.") if request.tools else "OK",
            "as the agent",
        ),
    ],
)
def test_a_model_that_would_fail_in_the_run_fails_here(tmp_path, respond, cause):
    with ModelServer(respond, key=KEY) as server:
        status, found = findings(hello_repo(tmp_path), env=keyed(server))
    assert (status, found["model"]["ok"]) == (1, False)
    assert cause in found["model"]["detail"]


def test_each_problem_comes_with_its_fix(tmp_path):
    machine = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock", "GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}
    with ModelServer(key="another") as server:
        status, found = findings(Repo(tmp_path, init=False), env=keyed(server) | machine)
    failed = {name: check["detail"] for name, check in found.items() if not check["ok"]}
    assert (status, list(failed)) == (1, ["git", "docker", "model"])
    assert "git init" in failed["git"]
    assert "Install" in failed["docker"]
    assert "key" in failed["model"]
