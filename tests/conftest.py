"""Shared by all tests: no model variable of the machine gets in, and Docker is real."""

import functools
import os

import pytest

MODEL_VARIABLES = ("ANTHROPIC_", "CLAUDE", "OPENAI_", "CODEX_", "GEMINI_", "AZURE_OPENAI_")

collect_ignore = ["skills"]

for name in list(os.environ):
    if name.startswith(MODEL_VARIABLES) or (
        name.startswith("SKILLTRIAL_") and name not in {"SKILLTRIAL_CACHE", "SKILLTRIAL_DEBUG"}
    ):
        del os.environ[name]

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


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and (problem := docker_problem()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
