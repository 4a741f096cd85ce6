"""The same do-nothing trials on a bare Docker loop and on Harbor."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import docker

from perf.measure import seconds_of
from support.repos import Repo, environment

HARBOR = "0.26.0"


def bare_loop(image, trials, jobs):
    """Create, start, exec twice, remove."""
    with closing(docker.from_env(max_pool_size=jobs)) as client:

        def trial(_):
            container = client.containers.create(image, ["sleep", "600"], network_mode="none")
            try:
                container.start()
                assert [container.exec_run(["sh", "-c", "true"]).exit_code for _ in range(2)] == [0, 0]
            finally:
                container.remove(force=True)

        with ThreadPoolExecutor(jobs) as pool:
            return seconds_of(lambda: list(pool.map(trial, range(trials))))


async def _conda(prefix, packages):
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def harbor(folder, image, trials, jobs):
    """In a throw-away environment, with the Python and the Compose that it needs."""
    tools, config = folder / "tools", folder / "docker"
    asyncio.run(_conda(tools, ["python 3.12.*", "pip", "docker-compose 2.*"]))
    install = [tools / "bin/python", "-m", "pip", "install", "--quiet", f"harbor=={HARBOR}"]
    subprocess.run(install, check=True, capture_output=True)
    (config / "cli-plugins").mkdir(parents=True)
    (config / "cli-plugins/docker-compose").symlink_to(tools / "bin/docker-compose")
    task = {
        "instruction.md": "Do nothing.",
        "task.toml": f'[environment]\ndocker_image = "{image}"\n',
        # With no network, as the other two have none: a bridge would slow Harbor down.
        "environment/docker-compose.yaml": "services:\n  main:\n    network_mode: none\n",
        "tests/test.sh": "#!/bin/sh\necho 1 > /logs/verifier/reward.txt\n",
    }
    Repo(folder / "task", init=False).write(task)
    argv = [tools / "bin/harbor", "run", "-p", "task", "-a", "nop", "-o", "jobs", "-q", "-y", "--no-delete"]
    argv += ["-k", str(trials), "-n", str(jobs)]
    variables = environment(
        DOCKER_CONFIG=str(config), HARBOR_TELEMETRY="0", LITELLM_LOCAL_MODEL_COST_MAP="True"
    )
    seconds = seconds_of(
        lambda: subprocess.run(argv, cwd=folder, env=variables, check=True, capture_output=True)
    )
    results = [json.loads(path.read_text()) for path in folder.glob("jobs/*/*/result.json")]
    rewards = [(result["verifier_result"] or {}).get("rewards") for result in results]
    assert rewards == [{"reward": 1}] * trials, [result["exception_info"] for result in results][:1]
    return seconds
