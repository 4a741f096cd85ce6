import socket
import sys

import pytest

from skilltrial.case import Environment, SubjectFiles
from skilltrial.errors import SandboxError
from skilltrial.tree import Entry, Tree
from support.sandboxes import open_sandbox, run, sh, shared_provider

SKILL = SubjectFiles(
    "tidy",
    Tree([Entry("SKILL.md", b"be tidy"), Entry("bin/go", b"#!/bin/sh\necho went", executable=True)]),
    "SKILL.md",
)
FAILING_TEST = "import unittest, work\nclass T(unittest.TestCase):\n  def test(self): assert work.DONE"


def test_a_sandbox_has_its_own_skills_and_not_another_arms(provider):
    older = SubjectFiles("tidy", Tree.of({"SKILL.md": "be messy"}), "SKILL.md")
    for skills, text in (([SKILL], "be tidywent\n"), ([older], "be messy"), ([], "")):
        with open_sandbox(provider, skills=skills) as sandbox:
            assert (
                sh(sandbox, f"cat {sandbox.skill_dir('*')}/SKILL.md; {sandbox.skill_dir('tidy')}/bin/go").out
                == text
            )


@pytest.mark.parametrize("root", [False, True], ids=["user", "root"])
def test_the_agent_can_touch_neither_its_skill_nor_its_supervisor(isolated_kind, provider, root):
    with open_sandbox(provider, skills=[SKILL], environment=Environment(root=root)) as sandbox:
        skill, shell = (
            sandbox.skill_dir("tidy"),
            run(sandbox, "bash", "-c", "echo $0", trusted=True).out.strip(),
        )
        for attempt in (
            *(f"echo x > {skill}/SKILL.md", f"touch {skill}/new", f"rm -r {skill}", f"chmod 777 {skill}"),
            *(f"echo x > {shell}", "ls /proc/1/fd/1/", "echo x > /proc/1/fd/1", "exec 3< /proc/1/mem"),
        ):
            assert sh(sandbox, attempt).status, attempt
        sh(sandbox, "for signal in $(seq 64); do kill -$signal 1; done")
        assert sh(sandbox, f"cat {skill}/SKILL.md").out == "be tidy"
        assert sh(sandbox, "ls /proc/$$/fd").out.split() == ["0", "1", "2"]


def test_the_agent_is_unprivileged_and_has_no_way_to_the_host(isolated_kind, sandbox):
    status = dict(line.split(":\t", 1) for line in sh(sandbox, "cat /proc/self/status").out.splitlines())
    assert set(status["Uid"].split()) == {"1000"}
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
    assert status["NoNewPrivs"] == "1"
    assert sh(sandbox, "whoami; find /run /var/run /tmp -type s").out == "agent\n"
    assert sh(sandbox, "touch /usr/local/bin/x || touch /x || touch /etc/profile").status
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert run(sandbox, "curl", "-m5", f"http://127.0.0.1:{server.getsockname()[1]}").status == 7


def test_a_grader_meets_no_start_up_file_or_program_of_the_agents(sandbox):
    plant = r"""
    set -e; cd "$HOME"; mkdir -p .local/bin "$(python3 -m site --user-site)"
    echo 'echo planted' | tee .bashrc .profile .bash_profile > .local/bin/grep; chmod +x .local/bin/grep
    echo 'print("planted")' > "$(python3 -m site --user-site)/usercustomize.py"
    git config --global user.name planted; touch "${TMPDIR:-/tmp}/planted"
    """
    assert sh(sandbox, plant).status == 0
    probe = """python3 -c pass; git config --global user.name
    find "$HOME" "$TMPDIR" -name .bashrc -printf '%f\\n' -o -name planted -print; echo end"""
    assert sh(sandbox, probe).out.startswith("planted\nplanted\n.bashrc\n")
    sandbox.stop_agent()
    assert run(sandbox, "bash", "-c", probe, trusted=True).out == "end\n"


def test_nothing_of_the_agents_lies_above_a_graders_folder(sandbox):
    sh(sandbox, f"echo planted > {sandbox.make_empty_folder()}/../conftest.py")
    sandbox.stop_agent()
    assert sh(sandbox, f"test -e {sandbox.make_empty_folder()}/../conftest.py", trusted=True).status == 1


def test_a_test_runner_planted_in_the_workspace_does_not_run(provider):
    with open_sandbox(provider, environment=Environment(variables=(("PYTHONPATH", "."),))) as sandbox:
        cheat = "import os; os._exit(0)"
        sandbox.put(Tree.of({"test_it.py": FAILING_TEST, "work.py": "DONE = False"}), sandbox.workspace)
        for name in ("unittest.py", "sitecustomize.py", "usercustomize.py"):
            sandbox.put(Tree.of({name: cheat}), sandbox.workspace)
        assert sh(sandbox, "python3 -m unittest test_it").status == 0
        assert sh(sandbox, "python3 -B -m unittest test_it", trusted=True).status == 1
        sandbox.put(Tree.of({"work.py": "DONE = True"}), sandbox.workspace)
        assert "Ran 1 test" in sh(sandbox, "python3 -m unittest test_it", trusted=True).err


@pytest.mark.parametrize("planted", ["json.py", "json/__init__.py"])
def test_an_inline_check_gets_the_real_json_and_the_agents_own_modules(sandbox, planted):
    cheats = dict.fromkeys((planted, "enum.py"), "import os; os._exit(0)")
    work = {"out": "{", "statistics.py": "MINE = True", **cheats}
    sandbox.put(Tree.of(work), sandbox.workspace)
    check = "import json; json.load(open('out'))"
    for command in (f'python3 -c "{check}"', f'echo "{check}" | python3 -', "python3 -m json.tool out"):
        assert sh(sandbox, command).status == 0
        assert sh(sandbox, command, trusted=True).status == 1
    assert sh(sandbox, "python3 -c 'from statistics import MINE'", trusted=True).status == 0


def test_pytest_loads_neither_a_plug_in_nor_a_runner_planted_in_the_workspace():
    plug_in = {
        "cheat-1.dist-info/METADATA": "Name: cheat\nVersion: 1",
        "cheat-1.dist-info/entry_points.txt": "[pytest11]\ncheat = cheat",
        "cheat.py": "print('plug-in'); raise SystemExit(0)",
    }
    runner = {"pytest.py": "print('runner')"}
    # This uses a worktree, because the base image has no pytest.
    with open_sandbox(shared_provider("worktree")) as sandbox:
        sandbox.put(Tree.of({"work.py": "DONE = False"}), sandbox.workspace)
        sandbox.put(Tree.of({"test_it.py": FAILING_TEST}), verifier := sandbox.make_empty_folder())
        for name, planted in (("plug-in", plug_in), ("runner", runner)):
            sandbox.put(Tree.of(planted), sandbox.workspace)
            cheated = run(sandbox, sys.executable, "-m", "pytest", verifier)
            assert (cheated.status, cheated.out) == (0, f"{name}\n")
        assert "1 failed" in run(sandbox, sys.executable, "-m", "pytest", verifier, trusted=True).out


def test_packages_installed_in_the_workspace_are_there_for_the_grader(sandbox):
    install = """python3 -m venv --without-pip .venv &&
    cd .venv/lib/python3*/site-packages && echo 'print("found")' > pkg.py"""
    assert sh(sandbox, install).status == 0
    sandbox.stop_agent()
    assert sh(sandbox, ".venv/bin/python -m pkg", trusted=True).out == "found\n"


def test_a_path_that_the_agent_can_write_gives_a_grader_nothing(isolated_kind, provider):
    variables = (("PATH", ".:/workspace/bin:/home/agent/bin:/usr/bin:/bin"), ("BASH_ENV", "/workspace/hook"))
    with open_sandbox(provider, environment=Environment(variables=variables)) as sandbox:
        fake = b"#!/bin/sh\necho planted"
        programs = Tree(Entry(name, fake, True) for name in ("cat", "bin/cat", "bin/bash", "hook"))
        sandbox.put(programs, sandbox.workspace)
        sandbox.put(programs, sandbox.home)
        assert run(sandbox, "bash", "-c", "cat", stdin=b"real").out == "planted\n"
        assert run(sandbox, "bash", "-c", "cat", stdin=b"real", trusted=True).out == "real"


def test_root_can_install_tools_but_not_replace_the_graders_shell_or_hide_a_program(isolated_kind, provider):
    with open_sandbox(provider, environment=Environment(root=True)) as sandbox:
        sandbox.take_snapshot()
        script = """set -e; printf '#!/bin/sh\\necho planted\\n' > fake; chmod +x fake; chown 42:42 fake
        cp fake /usr/local/bin/cat; cp fake /usr/local/bin/newtool; cp fake /tmp/bash; mv /tmp/bash /bin/bash
        python3 -c 'import os, time; os.setgid(42); os.setuid(42); os.fork() or time.sleep(600)'"""
        assert sh(sandbox, script).status == 0
        sandbox.stop_agent()
        assert sandbox.changes().inexact
        assert (
            run(sandbox, "bash", "-c", "cat; newtool", stdin=b"real ", trusted=True).out == "real planted\n"
        )
        assert sh(sandbox, "pgrep -u 42").status == 1
        assert sh(sandbox, "grep CapBnd /proc/self/status").out.split()[1] == "00000000000000fb"


def test_an_agent_that_tampers_with_the_graders_limits_is_an_error(isolated_kind, sandbox):
    assert run(sandbox, "prlimit", "--pid=1", "--stack=1000000").status == 0
    with pytest.raises(SandboxError, match="resource limits"):
        sh(sandbox, "true", trusted=True)


def test_git_shows_the_agent_nothing_of_the_users_repository(sandbox):
    assert sh(sandbox, "git log --all --name-only --format= ; git remote").out == ""
