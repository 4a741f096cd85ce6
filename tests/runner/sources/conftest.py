import pytest

from support.repo_copies import copy_of
from support.repos import Repo


@pytest.fixture(scope="session")
def empty_repo(tmp_path_factory):
    return Repo(tmp_path_factory.mktemp("empty"))


@pytest.fixture
def repo(empty_repo, tmp_path):
    return copy_of(empty_repo, tmp_path / "project")
