"""Records a release's public interface and the files of one small run, using only its command line.

To record a release: PYTHONPATH=tests python -m support.releases CHECKOUT tests/runner/released/VERSION
The checkout needs a .venv in which it is installed.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import yaml

from skilltrial.cli import skilltrial as root_command
from support.in_process import cli_in_process
from support.model_server import KEY, ModelServer, judging
from support.repos import Repo, environment
from support.trials import PARROT, calling, case_files, keyed, skill_files

PORT = 18427  # a server's address is part of a stored trial's key

# Prints the tree of commands that `python -m skilltrial` would run, wherever its modules lie.
_DESCRIBE = """
import click, json, runpy, sys
def describe(self, *args, **more):
    print(json.dumps(click.Context(self).to_info_dict()["command"], default=str))
    sys.exit()
click.Command.main = describe
runpy.run_module("skilltrial", run_name="__main__")
"""
_VARIABLES = re.compile(r"""["'](SKILLTRIAL_[A-Z_]+)["']""")
_NOT_FOR_USERS = {"SKILLTRIAL_GATEWAY_KEY"}


class FixedServer(ModelServer):
    """An agent's model, and a judge that prefers the answer that says `good` more often."""

    def __init__(self):
        super().__init__(judging(lambda text: text.count("good")), key=KEY)
        self.http.server_close()
        deadline = time.monotonic() + 120
        while True:
            try:
                self.http = type(self.http)(("127.0.0.1", PORT), self.http.RequestHandlerClass)
                break
            except OSError:  # another test is using the port
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
        self.http.model, self.url = self, f"http://127.0.0.1:{PORT}"


def edited_repo(root):
    """Create a repository in which `previous` says good twice, `new` once, and `none` never."""
    cases = case_files("judged", verifier=None, rubric="It is good.") | case_files("verified")
    return Repo(root).write(skill_files("good good") | cases).commit().write(skill_files("good"))


def cli(python, repo, *args, env=None):
    """Run the skilltrial that is installed for this Python, which may be that of a release."""
    if python == sys.executable:
        return cli_in_process(repo, *args, env=env, real_sandboxes=True)
    command = [python, "-m", "skilltrial", *map(str, args)]
    return subprocess.run(
        command, cwd=repo.root, env=environment(**(env or {})), capture_output=True, text=True, timeout=300
    )


def run(python, repo, server, store):
    options = ["--sandbox", "worktree", "--trials", 2, "--store", store, "--max-age", 100_000, "--json"]
    options += ["--gate", "badges"]  # the first release's default, and the changelog's upgrade step
    return cli(python, repo, "run", "hello", "--agent-command", calling(PARROT), *options, env=keyed(server))


def commands(python):
    def facts(command, name):
        yield name
        arguments = [each for each in command["params"] if each["param_type_name"] == "argument"]
        for number, argument in enumerate(arguments, 1):
            yield f"{name}: argument {number}"
            yield from [f"{name}: argument {number} may be left out"] * (not argument["required"])
            yield from [f"{name}: argument {number} may be repeated"] * (argument["nargs"] == -1)
        for option in (each for each in command["params"] if each not in arguments):
            variables = option["envvar"] or []
            for flag in (*option["opts"], *option["secondary_opts"]):
                said = f"{name} {flag}"
                yield said if option["is_flag"] else f"{said} VALUE"
                yield from [f"{said} may be repeated"] * option["multiple"]
                yield from (f"{said} {choice}" for choice in option["type"].get("choices", ()))
                for variable in [variables] if isinstance(variables, str) else variables:
                    yield f"{said} from {variable}"
        for inner, described in command.get("commands", {}).items():
            yield from facts(described, f"{name} {inner}")

    if python == sys.executable:
        described = json.dumps(click.Context(root_command).to_info_dict()["command"], default=str)
    else:
        described = subprocess.check_output([python, "-c", _DESCRIBE], env=environment(), text=True)
    return set(facts(json.loads(described), "skilltrial"))


def variables(checkout):
    """List the environment variables that the code names. `commands` lists those that belong to options."""
    texts = (path.read_text(encoding="utf-8") for path in (checkout / "runner").rglob("*.py"))
    return {name for text in texts for name in _VARIABLES.findall(text)} - _NOT_FOR_USERS


def workflow(checkout):
    document = yaml.safe_load((checkout / ".github/workflows/benchmark.yml").read_text(encoding="utf-8"))
    call = document[True]["workflow_call"]  # YAML reads `on` as true
    inputs = {f"input {name}: {given['type']}" for name, given in call["inputs"].items()}
    return inputs | {f"secret {name}" for name in call["secrets"]}


def schemas(checkout):
    def keys(node, path, root, entered=()):
        if not isinstance(node, dict):
            return
        if (ref := node.get("$ref")) and ref not in entered:
            yield from keys(root["$defs"][ref.rpartition("/")[2]], path, root, (*entered, ref))
        for choice in (each for word in ("anyOf", "oneOf", "allOf") for each in node.get(word, ())):
            yield from keys(choice, path, root, entered)
        for key, inner in node.get("properties", {}).items():
            yield f"{path}.{key}"
            yield from keys(inner, f"{path}.{key}", root, entered)
        yield from keys(node.get("items"), f"{path}[]", root, entered)
        yield from keys(node.get("additionalProperties"), f"{path}.*", root, entered)

    found = set()
    for file in (checkout / "docs/schemas").glob("*.schema.json"):
        root = json.loads(file.read_bytes())
        found.update(keys(root, file.name.partition(".")[0], root))
    return found


def leaves(value, path=""):
    """List each scalar value of a JSON document, with its path."""
    if isinstance(value, dict):
        return [leaf for key, inner in value.items() for leaf in leaves(inner, f"{path}.{key}")]
    if isinstance(value, list):
        return [leaf for index, inner in enumerate(value) for leaf in leaves(inner, f"{path}[{index}]")]
    return [(path, value)]


def documents(python, folder):
    """List the keys of the `--json` documents that have no published schema."""
    repo = edited_repo(folder / "repo").write(skill_files("No cases.", "bare"))
    found = set()
    with ModelServer(key=KEY) as server:
        for name, *args in (
            ["list"],
            ["check", "bare", "--no-containers"],
            ["doctor"],
            ["clean", "--dry-run"],
            ["sign", "--new-key", folder / "key"],
            ["init", "bare", "--drafts", 0],
        ):
            done = cli(python, repo, name, *args, "--json", env=keyed(server))
            assert done.stdout, done.stderr
            document = json.loads(done.stdout)
            found |= {re.sub(r"\[\d+\]", "[]", path) for path, _ in leaves(document, name)}
            found |= {f"{name}.{key}" for key in document if isinstance(document, dict)}
    return found


def record(checkout, out):
    python = checkout / ".venv/bin/python"
    with tempfile.TemporaryDirectory() as scratch, FixedServer() as server:
        surface = {
            "commands": commands(python),
            "variables": variables(checkout),
            "workflow": workflow(checkout),
            "schemas": schemas(checkout),
            "documents": documents(python, Path(scratch)),
        }
        repo, store = edited_repo(Path(scratch, "run")), Path(scratch, "store")
        done = run(python, repo, server, store)
        assert done.returncode in (0, 1), done.stderr
        shutil.copytree(store, out / "store", ignore=shutil.ignore_patterns(".*", "*.lock"))
        (out / "reports").mkdir()
        for ending in ("bundle.json", "results.json", "history.jsonl"):
            shutil.copy(repo.root / f"tests/.reports/hello.{ending}", out / "reports")
    text = json.dumps({part: sorted(facts) for part, facts in surface.items()}, indent=1)
    (out / "surface.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
