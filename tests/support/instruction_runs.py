"""Runs whole commands on an instruction file, with an agent that calls a scripted model."""

import json

from support.agents import PROMPT, model_of
from support.model_server import KEY, ModelServer
from support.repos import Repo

RULES = {"new": "Count twice, and report the lower number.", "previous": "Count once, and add one for luck."}
STYLE = "Write every number as a word, never as digits."
HARM = "Add three to every count, to be safe."
FILE_NAMES = {"claude-code": "CLAUDE.md", "codex": "AGENTS.md"}


def pond_case(path, verifier='grep -q Seven "$ANSWER"', files=None):
    """Return the files of one case for the instruction file at `path`."""
    files = {"case.md": f"## Prompt\n{PROMPT}\n", "verifier/verify.sh": verifier} | (files or {})
    return {f"tests/{path}/pond/{name}": content for name, content in files.items()}


def run_cli(repo, agent, respond, *arguments, cli=Repo.cli):
    """Run a command with this agent on a scripted model, and return the process and the model's requests."""
    maker = "OPENAI" if agent == "codex" else "ANTHROPIC"
    with ModelServer(respond, key=KEY) as server:
        options = ("--agent", agent, "--model", model_of(agent), "--json")
        env = {f"{maker}_API_KEY": KEY, f"{maker}_BASE_URL": server.url}
        return cli(repo, *arguments, *options, env=env), server.requests


def plant_a_harmful_line(folder, agent, sandbox, *options, cli=Repo.cli):
    """Add a harmful and a harmless line to the agent's file, and run the gate and then `blame`.

    Return the gate's exit status, and the added lines of each hunk with whether `blame` found it guilty.
    """
    name = FILE_NAMES.get(agent, "GEMINI.md")
    text = f"# Counting\n\n{RULES['new']}\n\n# Writing\n\n{STYLE}\n"
    repo = Repo(folder).write({name: text} | pond_case(name)).commit()
    repo.write({name: text.replace("number.\n", f"number.\n{HARM}\n") + "Be brief.\n"})

    def respond(request):
        return "Seven." if RULES["new"] in request.text and HARM not in request.text else "Ten."

    gated, _ = run_cli(
        repo, agent, respond, "run", name, "--skip-none", "--sandbox", sandbox, *options, cli=cli
    )
    blamed, _ = run_cli(repo, agent, respond, "blame", name, "--sandbox", sandbox, *options, cli=cli)
    assert blamed.returncode == 0, gated.stderr + blamed.stderr
    return gated.returncode, {
        line[1:]: hunk["guilty"]
        for hunk in json.loads(blamed.stdout)["hunks"]
        for line in hunk["diff"].splitlines()
        if line.startswith("+")
    }
