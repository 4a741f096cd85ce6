import contextlib
import datetime
import hashlib
import ipaddress
import json
import re
import secrets
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from skilltrial.case import Environment, SubjectFiles
from skilltrial.errors import SandboxError, SandboxLost, SandboxUnavailable, UserError
from skilltrial.limits import MB
from skilltrial.sandboxes import labels as run_labels
from skilltrial.sandboxes.client.sandbox import SandboxLimits
from skilltrial.sandboxes.docker.provider import DockerProvider
from skilltrial.sandboxes.images import cleanup
from skilltrial.sandboxes.images.engine import DockerEngine
from skilltrial.sandboxes.images.status import docker_status
from skilltrial.sandboxes.images.volumes import Volumes
from skilltrial.sandboxes.protocol import Command, SandboxSpec
from skilltrial.tree import Tree
from support.engine_proxy import EngineProxy
from support.reporters import RecordingReporter
from support.sandbox_kinds import containers, docker_client, eventually, run_label
from support.sandboxes import base_image, open_sandbox, sh, within

pytestmark = pytest.mark.docker


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def new_skill():
    """A skill that no engine has seen, whose volumes are removed afterwards."""
    skill = SubjectFiles("new", Tree.of({"SKILL.md": secrets.token_hex()}), "SKILL.md")
    yield skill
    for volume in volumes_of(skill):
        volume.remove()


def volumes_of(skill):
    return docker_client().volumes.list(filters={"name": skill.tree.digest[:32]})


def through(proxy, **variables):
    engine = DockerEngine({"DOCKER_HOST": proxy.url, **variables}, timeout=10)
    return DockerProvider(
        reporter=RecordingReporter(), engine=engine, sandbox_limits=SandboxLimits(silence_timeout=3)
    )


def test_a_container_is_limited_and_has_nothing_of_the_host(closing, new_skill):
    provider = DockerProvider(reporter=RecordingReporter())
    with (
        contextlib.closing(provider),
        open_sandbox(provider, skills=[new_skill], environment=Environment(cpus=0.5)) as sandbox,
    ):
        [listed] = containers(run_label(provider))
        found = docker_client().api.inspect_container(listed["Id"])
        assert sh(sandbox, "tail -n +2 /proc/net/route").out == ""
    host = found["HostConfig"]
    assert (host["NetworkMode"], host["CapDrop"], host["LogConfig"]["Type"]) == ("none", ["ALL"], "none")
    assert (host["NanoCpus"], host["PidsLimit"]) == (5 * 10**8, 1024)
    assert host["Memory"] == host["MemorySwap"] == 2048 * MB
    assert [(mount["Type"], mount["RW"]) for mount in found["Mounts"]] == [("volume", False)] * 2


def test_a_trial_needs_only_a_create_an_attach_a_start_and_a_removal(closing):
    proxy = closing(EngineProxy())
    provider = closing(through(proxy))
    provider.prepare(None)
    provider.ensure_image(Environment())
    proxy.requests.clear()
    with open_sandbox(provider) as sandbox:
        sandbox.put(Tree.of({"a": "b"}), sandbox.workspace)
        sandbox.take_snapshot()
        sh(sandbox, "true")
        sandbox.stop_agent()
        sandbox.changes()
        assert [re.search(r"/(\w+)(\?|$)", line)[1] for line in proxy.requests] == [
            "create",
            "attach",
            "start",
        ]


def test_a_finished_container_is_not_killed(closing, monkeypatch):
    monkeypatch.setattr("skilltrial.sandboxes.docker.provider._EXIT_SECONDS", 60)
    provider = closing(DockerProvider(reporter=RecordingReporter()))
    with open_sandbox(provider):
        (container,) = containers(run_label(provider))
    provider.close()
    now = datetime.datetime.fromisoformat(provider.engine.api.info()["SystemTime"]).timestamp()
    events = provider.engine.api.events(1, f"{now:.6f}", {"container": container["Id"]}, decode=True)
    actions = {event["Action"] for event in events}
    assert ("die" in actions, "kill" in actions, containers(run_label(provider))) == (True, False, [])


def test_a_finished_container_that_does_not_end_is_removed_by_force(closing):
    provider = closing(DockerProvider(reporter=RecordingReporter()))
    with open_sandbox(provider):
        (container,) = containers(run_label(provider))
        provider.engine.api.pause(container["Id"])
    eventually(lambda: not containers(run_label(provider)))


@pytest.mark.parametrize("fault", ["cut", "frozen"])
def test_an_engine_that_goes_away_is_named_and_hangs_nothing(closing, fault):
    proxy = closing(EngineProxy())
    provider = closing(through(proxy))

    def break_it(_):
        provider.engine.api.timeout = provider.engine.timeout = 1
        proxy.close() if fault == "cut" else setattr(proxy, "frozen", True)

    with open_sandbox(provider) as sandbox, pytest.raises(SandboxUnavailable, match="stopped answering"):
        sandbox.run(Command(["sh", "-c", "echo; sleep 600"], within(600), stdout=break_it))
    with pytest.raises(SandboxUnavailable), open_sandbox(provider):
        pass
    provider.close()
    eventually(lambda: not containers(run_label(provider)))


def test_a_container_stopped_from_outside_may_start_over(closing):
    provider = closing(DockerProvider(reporter=RecordingReporter()))

    def break_it(_):
        docker_client().api.kill(containers(run_label(provider))[0]["Id"])

    with open_sandbox(provider) as sandbox, pytest.raises(SandboxLost, match="from outside"):
        sandbox.run(Command(["sh", "-c", "echo; sleep 600"], within(600), stdout=break_it))


def test_without_docker_one_line_says_what_to_install(tmp_path):
    engine = DockerEngine({"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    provider = DockerProvider(reporter=RecordingReporter(), engine=engine)
    for call in (provider.default_jobs, lambda: provider.prepare(None), lambda: docker_status(None, engine)):
        with pytest.raises(UserError, match=r"^Docker does not answer \(No such file[^\n]*Install and start"):
            call()
    provider.close()


def test_the_status_names_the_engine_and_the_image():
    name, found = base_image().name, docker_status()
    assert (found.image, found.present, found.problem) == (name, True, None)
    assert docker_client().version()["Version"] in found.engine


def test_the_current_docker_context_is_used(closing, tmp_path, monkeypatch):
    proxy = closing(EngineProxy())
    meta = tmp_path / "contexts" / "meta" / hashlib.sha256(b"remote").hexdigest()
    meta.mkdir(parents=True)
    endpoints = {"docker": {"Host": proxy.url, "SkipTLSVerify": False}}
    (meta / "meta.json").write_text(json.dumps({"Name": "remote", "Metadata": {}, "Endpoints": endpoints}))
    (tmp_path / "config.json").write_text('{"currentContext": "remote"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    assert DockerProvider(reporter=RecordingReporter()).default_jobs() >= 1
    assert any(line.endswith("/info") for line in proxy.requests)


def self_signed(folder):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=engine")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    certificate = draft.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    for file, content in {"ca.pem": certificate, "cert.pem": certificate, "key.pem": secret}.items():
        (folder / file).write_bytes(content)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context


def test_a_remote_engine_is_reached_over_tls(closing, tmp_path):
    proxy = closing(EngineProxy(self_signed(tmp_path)))
    with open_sandbox(
        closing(through(proxy, DOCKER_TLS_VERIFY="1", DOCKER_CERT_PATH=str(tmp_path)))
    ) as sandbox:
        assert sh(sandbox, "cat", stdin=b"x" * 3 * MB).out == "x" * 3 * MB


def test_preparing_removes_what_dead_runs_left_and_nothing_else(closing):
    client, live = docker_client(), run_labels.new_run_labels()
    code = (
        "import json; from skilltrial.sandboxes.labels import new_run_labels; "
        "print(json.dumps(new_run_labels()))"
    )
    dead = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    owners = {
        "live": live,
        "live on another host": {**dead, run_labels.HOST_LABEL: "elsewhere"},
        "dead": dead,
        "long expired on another host": {
            **dead,
            run_labels.HOST_LABEL: "elsewhere",
            run_labels.LIFETIME_LABEL: "-700",
        },
    }
    label = f"skilltrial.test={secrets.token_hex(4)}"
    common = {run_labels.LIFETIME_LABEL: "600", **dict([label.split("=")])}
    try:
        for name, labels in owners.items():
            client.api.create_container(base_image().name, labels={**common, **labels, "owner": name})
            client.api.create_volume(
                labels={**common, **labels, "owner": name, run_labels.CONTENT_LABEL: "half"}
            )
        closing(DockerProvider(reporter=RecordingReporter())).prepare(None)
        volumes = [volume.attrs for volume in client.volumes.list(filters={"label": label})]
        for found in (containers(label), volumes):
            assert {one["Labels"]["owner"] for one in found} == {"live", "live on another host"}
    finally:
        for found in containers(label):
            client.api.remove_container(found["Id"])
        for volume in client.volumes.list(filters={"label": label}):
            volume.remove()


def test_runs_that_fill_a_volume_at_once_share_one_and_a_failed_fill_is_never_used(new_skill):
    def fill(archive):
        return Volumes(DockerEngine(), lambda: base_image().name).from_archive(new_skill.tree.digest, archive)

    def broken():
        yield new_skill.tree.to_tar()[:520]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fill(broken)
    assert not volumes_of(new_skill)
    with ThreadPoolExecutor(3) as pool:
        [name] = set(pool.map(fill, [lambda: [new_skill.tree.to_tar()]] * 3))
    assert len(volumes_of(new_skill)) == 2  # the content, and the pointer to it
    assert fill(broken) == name


def test_a_skill_whose_volume_was_pruned_is_an_error_and_then_comes_back(new_skill):
    with contextlib.closing(DockerProvider(reporter=RecordingReporter())) as provider:
        docker_client().api.remove_volume(
            provider.library.volumes.from_archive(new_skill.tree.digest, lambda: [new_skill.tree.to_tar()])
        )
        with (
            pytest.raises(SandboxError, match=r"SKILL\.md is missing"),
            open_sandbox(provider, skills=[new_skill]),
        ):
            pass
        with open_sandbox(provider, skills=[new_skill]) as sandbox:
            assert sandbox.read(f"{sandbox.skill_dir('new')}/SKILL.md", 99) == new_skill.tree.entries[0].data


def test_cleaning_up_removes_volumes_and_images_but_not_under_a_live_run(new_skill, monkeypatch):
    engine, client, tag = DockerEngine(), docker_client(), f"skilltrial-case:{secrets.token_hex(10)}"
    Volumes(engine, lambda: base_image().name).from_archive(
        new_skill.tree.digest, lambda: [new_skill.tree.to_tar()]
    )
    client.api.tag(base_image().name, *tag.split(":"))
    # Only this test's own things are in sight, since other runs may share the engine.
    monkeypatch.setattr(
        cleanup,
        "_list_containers",
        lambda _: containers(f"{run_labels.RUN_LABEL}={engine.labels[run_labels.RUN_LABEL]}"),
    )
    monkeypatch.setattr(
        cleanup, "_list_volumes", lambda _: [volume.attrs for volume in volumes_of(new_skill)]
    )
    monkeypatch.setattr(cleanup, "_OWN_IMAGE_TAG", re.compile(tag))
    with engine.temporary_container(base_image().name, {}, {}):
        assert cleanup.remove_unused(engine) == cleanup.CleanupResult(busy=True)
    removed = cleanup.remove_unused(engine)
    assert (len(removed.volumes), removed.images) == (2, (tag,))
    assert not volumes_of(new_skill)
    assert not client.images.list(tag)


def test_a_container_says_whose_trial_it_is(closing):
    provider = closing(DockerProvider(reporter=RecordingReporter()))
    trial_labels = {"skill": "sql-query", "case": "two totals, 日本", "arm": "new", "trial": "2"}
    with provider.open(SandboxSpec(base_image(), Environment(), labels=trial_labels)):
        ours = [
            f"{run_labels.RUN_LABEL}={provider.engine.labels[run_labels.RUN_LABEL]}",
            "skilltrial.arm=new",
        ]
        (container,) = docker_client().containers.list(filters={"label": ours})
    assert {key: container.labels[f"skilltrial.{key}"] for key in trial_labels} == trial_labels
