"""The tutorial's own commands, with a scripted model that follows the skill's rule if it is given."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.model_server import ModelServer
from support.repos import environment

TUTORIAL = Path(__file__).parents[3] / "docs" / "tutorial.md"
AUTHOR = {"NAME": "test", "EMAIL": "test@example.invalid"}


def respond(request):
    kind, ticket = re.search(r"Ticket: (\w+) (PAY-481|APP-92|SDK-305)", request.text).groups()
    return f"Branch: {kind}/{ticket}" if "type/TICKET" in request.text else f"Branch: {kind}/{ticket}-title"


@pytest.mark.docker
def test_it_ends_with_a_caught_regression(tmp_path):
    script = "\n".join(re.findall(r"^```sh\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE))
    who = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in AUTHOR.items()}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with ModelServer(respond) as server:
        env = environment(PATH=path, ANTHROPIC_BASE_URL=server.url, SKILLTRIAL_MODEL="scripted", **who)
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    said = [
        "0 errors",
        "The skill helps",
        "Fresh trials confirmed a regression",
        "exit status 1",
        "PAY-481-title",
    ]
    assert re.search(".*".join(said), done.stdout, re.DOTALL), done.stdout
