"""A command imports only what it needs, because imports take most of the time of a short command."""

import re

from support.repos import REUSING
from support.trials import PARROT, hello_repo

SLOW_PACKAGES = {"acp", "anthropic", "jsonschema", "kingfisher_sdk", "kubernetes", "mcp", "openai", "rich"}


def imported_by(repo, *args):
    done = repo.cli_in_new_interpreter(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"(?m)^import time:.*\| +(\S+)$", done.stderr))


def test_the_help_imports_no_engine_and_no_slow_package(tmp_path):
    modules = imported_by(hello_repo(tmp_path), "--help")
    assert "click" in modules
    assert modules & {*SLOW_PACKAGES, "attrs", "docker", "yaml", "skilltrial.engine"} == set()


def test_list_imports_no_engine_and_no_result_records(tmp_path):
    modules = imported_by(hello_repo(tmp_path), "list", "--json")
    assert "skilltrial.app.planning.untested" in modules
    assert modules & {*SLOW_PACKAGES, "skilltrial.engine", "skilltrial_core.records.bundle"} == set()
    assert modules & {"skilltrial.masking", "skilltrial.sources.cases.plugins", "tomllib"} == set()


def test_a_rerun_imports_no_slow_package_and_no_schema_of_another_format(tmp_path):
    repo = hello_repo(tmp_path, verifier="true")
    args = ("run", "hello", "--agent-command", PARROT, "--trials", 1, "--sandbox", REUSING)
    assert repo.cli(*args).returncode == 0
    modules = imported_by(repo, *args)
    assert "skilltrial.sources.formats.table" in modules
    assert modules & {*SLOW_PACKAGES, "h11", "pathspec", "skilltrial.gateway.session"} == set()
    assert [name for name in modules if re.search(r"\.formats\.\w+\.(schema|builder)$", name)] == []
