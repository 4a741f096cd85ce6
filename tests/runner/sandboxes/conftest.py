"""Runs each test that uses `provider` or `sandbox` once for every sandbox provider.

A test that also uses `isolated_kind` runs only for the providers that have containers.
"""

import pytest

from skilltrial.sandboxes.client.sandbox import SandboxLimits
from support import cluster
from support.sandbox_kinds import KINDS
from support.sandboxes import open_sandbox, shared_provider


def pytest_generate_tests(metafunc):
    given = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "kind" in metafunc.fixturenames and not any("kind" in names for names in given):
        kinds = [kind for kind in KINDS if kind.isolated or "isolated_kind" not in metafunc.fixturenames]
        metafunc.parametrize("kind", [pytest.param(kind, id=kind.name, marks=kind.marks) for kind in kinds])


def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster"):
        cluster.require()


@pytest.fixture
def isolated_kind(kind):
    return kind


@pytest.fixture
def provider(kind):
    return shared_provider(kind.name)


@pytest.fixture
def sandbox(provider):
    with open_sandbox(provider) as opened:
        yield opened


@pytest.fixture
def own_provider(kind):
    """Return a function that makes a provider with the given limits. The test may cancel that provider."""
    made = []

    def make(**limits):
        made.append(kind.make(sandbox_limits=SandboxLimits(**limits)))
        return made[-1]

    yield make
    for provider in made:
        provider.close()
