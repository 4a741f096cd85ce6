"""Set-up for all tests. It removes the machine's model variables, and provides the real Docker Engine."""

import functools
import gc
import os
import sys
from pathlib import Path

import pytest

from support import supervisor_server
from support.repos import NO_CLOUD, is_foreign

collect_ignore = ["skills"]

# These files take longest. They start first, so that no worker is left with one of them at the end.
# Those that mostly wait are spread out, so that the other workers can use the processor meanwhile.
LONG_FILES = (
    "engine/test_clock.py",
    "sources/test_git_states.py",
    "ci/test_ci_workflow.py",
    "app/test_questions.py",
    "app/test_improve.py",
    "engine/test_store.py",
    "agents/test_user.py",
    "app/test_instruction_commands.py",
    "sources/test_fuzz.py",
    "review/test_review.py",
    "gateway/test_forwarding.py",
    "gateway/test_retries.py",
    "sandboxes/test_lifecycle.py",
    "local/test_local_server.py",
    "test_fork_server.py",
)

for name in list(filter(is_foreign, os.environ)):
    del os.environ[name]
os.environ.update(NO_CLOUD)

# Without cached bytecode, every process that a test starts would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A version manager's shim for `python3` is slow to start, so the real interpreter goes first on the PATH.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).resolve().parent), os.environ["PATH"]])

# The reaper's image needs a registry, and every test removes what it starts.
os.environ["TESTCONTAINERS_RYUK_DISABLED"] = "true"


@functools.cache
def docker_problem():
    from testcontainers.core.docker_client import DockerClient

    try:
        DockerClient().client.ping()
    except Exception as error:
        return f"the Docker Engine does not answer; install and start Docker ({error})"
    return None


@pytest.fixture(autouse=True)
def forked_supervisors(request):
    """Start the supervisors of worktree sandboxes as forks, except in the tests of the sandboxes."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "sandboxes":
            supervisor_server.connect()
            patch.setattr(
                "skilltrial.sandboxes.worktree._start_supervisor", supervisor_server.start_supervisor
            )
        yield


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from searching the modules and tests, which live until the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # The default makes the large SDKs much slower to import.
        gc.enable()


def pytest_sessionfinish():
    """Keep pytest's last garbage collections from searching everything that the tests have imported."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and (problem := docker_problem()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


def pytest_collection_modifyitems(config, items):
    places = {config.rootpath / "tests/runner" / name: place for place, name in enumerate(LONG_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))
