"""Tests what happens only on a cluster. The tests that run for every provider cover the rest."""

import contextlib
import json
import os
import secrets
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skilltrial import sandboxes
from skilltrial.case import Environment
from skilltrial.errors import SandboxError, SandboxLost, SandboxUnavailable, UserError
from skilltrial.sandboxes.protocol import Image, SandboxSpec
from support import cluster
from support.reporters import RecordingReporter
from support.repos import Repo, skill_md
from support.sandbox_kinds import eventually
from support.sandboxes import open_sandbox, run, sh

pytestmark = pytest.mark.cluster

CASE = """\
## Prompt
Write the word.
"""


class Namespace:
    """A new namespace for one test, under the strictest Pod Security Standard."""

    def __init__(self, prefix, folder):
        self.name = f"{prefix}-{secrets.token_hex(4)}"
        self.core, self.network = cluster.apis()
        self.said, self.made = [], []
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.core.create_namespace({"metadata": {"name": self.name, "labels": labels}})
        eventually(lambda: self.core.list_namespaced_service_account(self.name).items)
        config = folder / "kubeconfig"
        config.write_text(Path(cluster.kubeconfig()).read_text().replace("default", self.name))
        self.variables = {
            "KUBECONFIG": str(config),
            "SKILLTRIAL_KUBE_LOAD": os.environ["SKILLTRIAL_KUBE_LOAD"],
        }

    def provider(self, *, probe=False, **options):
        self.made.append(
            sandboxes.create_provider("kubernetes", reporter=RecordingReporter(self.said.append), **options)
        )
        return self.made[-1] if probe else cluster.skip_network_check(self.made[-1])

    def pods(self):
        return self.core.list_namespaced_pod(self.name).items

    def everything(self):
        return self.pods() + self.network.list_namespaced_network_policy(self.name).items

    def limit(self, hard):
        self.core.create_namespaced_resource_quota(
            self.name, {"metadata": {"name": "q"}, "spec": {"hard": hard}}
        )
        eventually(lambda: self.core.read_namespaced_resource_quota("q", self.name).status.used)

    def evict(self, name):
        self.core.create_namespaced_pod_eviction(name, self.name, {"metadata": {"name": name}})

    def has_said(self, words):
        return any(words in line for line in self.said)


@pytest.fixture
def space(request, tmp_path, monkeypatch):
    made = Namespace(getattr(request, "param", "test"), tmp_path)
    monkeypatch.setenv("KUBECONFIG", made.variables["KUBECONFIG"])
    yield made
    for provider in made.made:
        provider.close()
    made.core.delete_namespace(made.name)


@pytest.fixture
def repo(tmp_path):
    """The edited skill always leads to the right word, the committed one in trial 1 alone, no skill never."""
    files = {
        "skills/word/SKILL.md": skill_md("word", "trials: 1"),
        "tests/skills/word/one/case.md": CASE,
        "tests/skills/word/one/verifier/verify.sh": 'grep -qx right "$1/word"',
    }
    edit = {"skills/word/SKILL.md": skill_md("word", "trials: 1 2")}
    return Repo(tmp_path / "repo").write(files).commit().write(edit)


AGENT = (
    'if grep -qs "^trials:.*$TRIAL" "$SKILL_DIR/SKILL.md"; then echo right; else echo wrong; fi | tee word'
)
ON_CLUSTER = ("--sandbox", "kubernetes")


def test_what_a_pod_sends_cannot_be_read_in_its_log(space):
    with open_sandbox(space.provider()) as sandbox:
        assert sh(sandbox, "yes made-up-token | head -n 1000").out == "made-up-token\n" * 1000
        [pod] = space.pods()

        def logged():
            return space.core.read_namespaced_pod_log(
                pod.metadata.name, space.name, _preload_content=False
            ).data

        eventually(lambda: len(logged()) > 10_000)
        assert b"made-up" not in logged()


def test_a_three_arm_run_counts_the_same_on_docker_and_on_the_cluster_despite_an_eviction(repo, space):
    arguments = (
        "run",
        "word",
        "--agent-command",
        AGENT,
        "--trials",
        "2",
        "--json",
        "--fresh",
        "--gate",
        "none",
    )
    on_docker = repo.cli(*arguments)
    assert on_docker.returncode == 0, on_docker.stderr

    def trial_pods():
        return [pod for pod in space.pods() if "skilltrial.probe" not in pod.metadata.labels]

    with repo.start(*arguments, *ON_CLUSTER, env=space.variables) as process:
        eventually(lambda: trial_pods() or process.poll() is not None, 120)
        for pod in trial_pods()[:1]:
            space.evict(pod.metadata.name)
        on_cluster, progress = process.communicate(timeout=180)
    assert process.returncode == 0, progress
    for output in (on_docker.stdout, on_cluster):
        [results] = json.loads(output)["skills"]
        [case] = results["cases"]
        counts = {
            comparison: [case[comparison][name] for name in ("wins", "ties", "losses", "errors")]
            for comparison in ("efficacy", "regression")
        }
        assert counts == {"efficacy": [2, 0, 0, 0], "regression": [1, 1, 0, 0]}
        rates = {name: arm["success_rate"] for name, arm in results["arms"].items()}
        assert rates == {"new": 1, "previous": 0.5, "none": 0}
    assert space.everything() == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_stopped_run_is_cleaned_up_by_itself_or_by_the_next_which_spares_live_runs(repo, space, stop):
    live = space.provider()
    live.prepare(None)
    arguments = ("run", "word", "--agent-command", "sleep 600", "--trials", "1", *ON_CLUSTER)
    with repo.start(*arguments, env=space.variables) as process:
        eventually(lambda: any(pod.status.phase == "Running" for pod in space.pods()), 120)
        process.send_signal(stop)
        process.communicate(timeout=60)
    if stop == signal.SIGKILL:
        assert space.pods()
        with contextlib.closing(space.provider()) as later:
            later.prepare(None)
    else:
        assert process.returncode == 130
    left = [each.metadata.name for each in space.everything()]
    assert left == [f"skilltrial-{live.labels['skilltrial.run']}"]


def test_a_pod_is_bounded_holds_no_credentials_and_is_lost_when_evicted(space):
    with open_sandbox(space.provider(), environment=Environment(cpus=0.5, memory_mb=300)) as sandbox:
        assert sh(sandbox, "env | grep KUBERNETES; grep serviceaccount /proc/mounts").out == ""
        assert sh(sandbox, "grep ^Seccomp: /proc/self/status").out.split() == ["Seccomp:", "2"]
        [pod] = space.pods()
        resources = pod.spec.containers[0].resources
        for amounts in (resources.requests, resources.limits):
            assert (amounts["cpu"], amounts["memory"]) == ("500m", "300Mi")
        assert 600 <= pod.spec.active_deadline_seconds < 3600
        threading.Timer(0.2, space.evict, [pod.metadata.name]).start()
        with pytest.raises(SandboxLost, match="evicted"):
            run(sandbox, "sleep", "600")


def test_a_full_quota_waits_for_room(space):
    space.limit({"pods": "1"})
    provider = space.provider()

    def second():
        with open_sandbox(provider) as sandbox:
            return sh(sandbox, "echo ran").out

    with ThreadPoolExecutor(1) as pool:
        with open_sandbox(provider):
            waiting = pool.submit(second)
            eventually(lambda: space.has_said("exceeded quota"))
            assert not waiting.done()
        assert waiting.result(120) == "ran\n"


def test_a_quota_that_can_never_hold_a_pod_is_refused_at_once(space):
    space.limit({"limits.memory": "100Mi"})
    with pytest.raises(UserError, match=r"exceeded quota.*limits.memory=100Mi"):
        space.provider(probe=True).prepare(None)


def test_waiting_for_a_node_that_never_comes_ends_the_run(space, monkeypatch):
    monkeypatch.setattr("skilltrial.sandboxes.kubernetes.pods.CAPACITY_TIMEOUT", 1)
    with (
        pytest.raises(SandboxUnavailable, match="Insufficient cpu"),
        open_sandbox(space.provider(), environment=Environment(cpus=5000)),
    ):
        pass


@pytest.mark.parametrize("space", ["open"], indirect=True)
def test_a_cluster_that_enforces_no_policy_is_refused(space, monkeypatch):
    monkeypatch.setattr("skilltrial.sandboxes.kubernetes.network.POLICY_TIMEOUT", 2)
    provider = space.provider(probe=True)
    with pytest.raises(UserError, match=r"does not enforce network policies.*--allow-open-network"):
        provider.prepare(None)
    provider.close()
    assert space.everything() == []


def test_a_policy_that_lets_every_pod_out_needs_consent(space):
    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}
    space.network.create_namespaced_network_policy(space.name, {"metadata": {"name": "out"}, "spec": spec})
    with pytest.raises(UserError, match="policy out allows"):
        space.provider(probe=True).prepare(None)
    with open_sandbox(space.provider(probe=True, allow_open_network=True)) as sandbox:
        assert sh(sandbox, "true").status == 0
    assert space.has_said("may be able to reach the network")


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("LOAD", "", "does not have the image skilltrial-box:.*SKILLTRIAL_KUBE_REGISTRY"),
        ("REGISTRY", "127.0.0.1:5000/team", "could not pull 127.0.0.1:5000/team/skilltrial-kit:"),
    ],
)
def test_an_image_that_cannot_reach_the_node_is_named(space, monkeypatch, variable, value, cause):
    monkeypatch.setenv(f"SKILLTRIAL_KUBE_{variable}", value)
    # The node has a loopback of its own, where no registry listens.
    monkeypatch.setattr("skilltrial.sandboxes.kubernetes.image_upload.ImageUploader._push", lambda *_: None)
    monkeypatch.setattr("skilltrial.sandboxes.kubernetes.pods.PULL_TIMEOUT", 0)
    spec = SandboxSpec(Image(None, "0" * 20, "/workspace"), Environment())
    with pytest.raises(SandboxError, match=cause), space.provider().open(spec):
        pass


def test_a_case_gets_the_repository_and_its_set_up_and_can_rename_a_folder(space, tmp_path):
    case = "tests/skills/word/move"
    files = {
        "skills/word/SKILL.md": skill_md("word", "Move it."),
        "src/deep/app.py": "app\n",
        f"{case}/case.md": f"---\nrepository: true\n---\n{CASE}",
        f"{case}/setup.sh": "touch installed",
        f"{case}/verifier/verify.sh": '[ "$(ls | xargs)" = "core installed" ] && test -f core/deep/app.py',
    }
    repo = Repo(tmp_path / "repo").write(files).commit()
    options = ("--agent-command", "git mv src core", "--trials", 1, "--json", *ON_CLUSTER)
    done = repo.cli("run", "word", *options, env=space.variables)
    assert done.returncode == 0, done.stderr
    [results] = json.loads(done.stdout)["skills"]
    assert [arm["success_rate"] for arm in results["arms"].values()] == [1, 1]
