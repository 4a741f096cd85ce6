"""Both of Docker's builders report each step of a build."""

import os
import re
import subprocess
import uuid
from types import SimpleNamespace

import pytest

from skilltrial.sandboxes.images import build, build_progress
from skilltrial.sandboxes.images.engine import DockerEngine
from skilltrial.tree import Tree
from support.reporters import RecordingReporter
from support.sandboxes import base_image

BUILDX_OUTPUT = """\
#1 [internal] load build definition from Dockerfile
#4 [1/2] FROM docker.io/library/debian
#5 [tools 2/2] RUN make
#5 0.215 [1/9] Compiling
#4 [1/2] FROM docker.io/library/debian
"""


def build_with_fake_buildx(folder, last_command, reporter, timeout=60):
    program = folder / "docker"
    program.write_text(
        f"#!/bin/sh\ncat > {folder}/context\ncat >&2 <<'END'\n{BUILDX_OUTPUT}END\n{last_command}\n"
    )
    program.chmod(0o755)
    engine = SimpleNamespace(environment={"PATH": f"{folder}:{os.defpath}"})
    with build_progress.track_build(reporter) as progress:
        build._build_with_buildx(engine, b"archive", "tag", timeout, None, progress)


def test_buildx_reports_each_step_once_and_the_cause_of_a_failure(tmp_path):
    reporter = RecordingReporter()
    with pytest.raises(build.BuildFailed, match=r"ERROR: no make.*Compiling"):
        build_with_fake_buildx(tmp_path, "sleep 0.6; echo 'ERROR: no make' >&2; exit 1", reporter)
    assert reporter.build_steps == ["1/2 FROM docker.io/library/debian", "2/2 RUN make"]
    assert (tmp_path / "context").read_bytes() == b"archive"


def test_buildx_reports_a_step_while_it_runs_and_is_stopped_at_the_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(build_progress, "_SECONDS_BETWEEN_LINES", 0.1)
    said = []
    reporter = RecordingReporter(said.append)
    with pytest.raises(subprocess.TimeoutExpired):
        build_with_fake_buildx(tmp_path, "exec sleep 600", reporter, timeout=3)
    assert reporter.build_steps[-1] == "2/2 RUN make"
    assert re.fullmatch(r"  step 2/2 is still running after \d+ s: \[1/9\] Compiling", said[-1])


@pytest.mark.docker
def test_the_legacy_builder_reports_each_step(monkeypatch):
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")
    engine, reporter, parent = DockerEngine(os.environ), RecordingReporter(), base_image().name
    context = Tree.of({"Dockerfile": f"FROM {parent}\nRUN false\n"})
    with pytest.raises(build.BuildFailed):
        build.build_image(engine, context, f"skilltrial-test:{uuid.uuid4().hex}", 300, None, reporter)
    assert [step.partition(" ")[2] for step in reporter.build_steps] == [f"FROM {parent}", "RUN false"]
