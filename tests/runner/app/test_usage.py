"""Wrong usage and set-up: one line, exit 2, and no container. No engine answers in these tests."""

import pytest

from skilltrial.cli import skilltrial
from support.in_process import cli_in_process
from support.repos import Repo
from support.trials import case_files, hello_repo, skill_files

AGENT = ("--agent-command", "true")


def refusal(repo, *args, **env):
    done = cli_in_process(repo, *args, env={"DOCKER_HOST": f"unix://{repo.root}/no-engine.sock"} | env)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (line,) = (line for line in done.stderr.splitlines() if not line.startswith("Base: "))
    return line


@pytest.mark.parametrize(
    ("files", "args", "words"),
    [
        ({}, ["helo"], "did you mean hello"),
        (skill_files("x", "bare"), ["bare"], "skills/bare has no cases"),
        ({"tests/skills/hello/greet/case.md": "## Prompt\nHi\n## Rubirc\n- x"}, ["hello"], "greet/case.md:3"),
        ({}, ["hello", "--case", "nope"], "its cases are greet"),
        ({}, ["hello", "--base", "nope"], "--base nope"),
        ({}, ["hello"], "Docker"),
        ({}, ["hello", "--agent", "builtin"], "two agents"),
        ({"skilltrial.toml": "trails = 3"}, ["hello"], "Did you mean trials?"),
        ({"skilltrial.toml": "trials = 0"}, ["hello"], "skilltrial.toml: `trials`"),
        ({"skilltrial.toml": "trials = ["}, ["hello"], "not valid TOML"),
        ({"skilltrial.toml": 'agent-env = ["HOME"]'}, ["hello"], "--agent-env"),
        ({"skilltrial.toml": "allow_root = true"}, ["hello"], "--allow-root"),
        ({"skilltrial.toml": 'sandbox = "worktree"'}, ["hello"], "--sandbox"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, files, args, words):
    assert words in refusal(hello_repo(tmp_path).write(files), "run", *args, *AGENT)


def test_a_folder_that_is_no_repository_gets_one_line(tmp_path):
    line = refusal(Repo(tmp_path, init=False), "run", "hello", GIT_CEILING_DIRECTORIES=str(tmp_path.parent))
    assert "not in a git repository" in line


def test_in_ci_a_missing_key_never_changes_the_model_or_the_judge(tmp_path):
    repo = hello_repo(tmp_path).write(case_files(rubric="Is good."))
    assert "ANTHROPIC_API_KEY" in refusal(repo, "run", "hello", CI="true", ANTHROPIC_API_KEY="")
    assert "judge" in refusal(repo, "run", "hello", *AGENT, CI="true")


def test_a_budget_on_an_unpriced_model_is_refused(tmp_path):
    args = ("run", "hello", "--budget", 1, "--model", "home-made")
    assert "no price" in refusal(hello_repo(tmp_path), *args, ANTHROPIC_API_KEY="made-up")


def test_the_key_cannot_be_passed_to_the_agent(tmp_path):
    args = ("run", "hello", *AGENT, "--agent-env", "ANTHROPIC_API_KEY")
    assert "stays outside" in refusal(hello_repo(tmp_path), *args, ANTHROPIC_API_KEY="made-up")
    args = ("run", "hello", *AGENT, "--agent-env", "COPY", "--sandbox", "worktree")
    assert "stays outside" in refusal(Repo(tmp_path), *args, ANTHROPIC_API_KEY="made-up", COPY="made-up")


def test_a_flag_that_names_the_agent_beats_a_variable_that_names_another(tmp_path):
    args = ("run", *AGENT, "--dry-run", "--sandbox", "worktree")
    assert (
        "agent command"
        in cli_in_process(hello_repo(tmp_path), *args, env={"SKILLTRIAL_AGENT": "codex"}).stdout
    )


@pytest.mark.parametrize("name", skilltrial.commands)
def test_every_command_has_help_with_an_example(tmp_path, name):
    done = cli_in_process(Repo(tmp_path, init=False), name, "--help")
    assert (done.returncode, f"  skilltrial {name}" in done.stdout.partition("Example")[2]) == (0, True)


def test_the_shell_completes_commands_and_skills(tmp_path):
    def complete(words):
        line = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return repo.cli(env={"_SKILLTRIAL_COMPLETE": "bash_complete"} | line).stdout.split()

    repo = hello_repo(tmp_path)
    assert complete("skilltrial cal") == ["plain,calibrate"]
    assert complete("skilltrial run he") == ["plain,hello"]
