"""Gives a case root or network access, and runs a skill's programs, only as far as the user has allowed."""

from collections.abc import Callable, Mapping
from functools import partial

from attrs import evolve

from skilltrial import sandboxes
from skilltrial.agents import skill_parts
from skilltrial.agents.protocol import Agent
from skilltrial.case import ANY_HOST, Case, Environment, Plugin, SubjectFiles, Task
from skilltrial.errors import UserError
from skilltrial.sandboxes.protocol import Sandbox
from skilltrial.settings import Settings

# Starts a proxy to the hosts that a task may reach, and returns the environment variables that point to it.
NetworkOpener = Callable[[], Mapping[str, str]]


def with_permissions(case: Case, settings: Settings) -> Case:
    """Apply `grant_permissions` with the --allow-root and --allow-network of these settings."""
    return grant_permissions(case, allow_root=settings.allow_root, allow_network=settings.allow_network)


def grant_permissions(case: Case, *, allow_root: bool, allow_network: bool) -> Case:
    """Return the case with the permissions that its format assumes, as far as the user allows them.

    Some formats give every task root or the network, without the task asking. Raises `UserError` if the case
    explicitly asks for something that the user has not allowed.
    """
    environment = case.task.environment
    if allow_root and "root" in case.assumed_permissions:
        environment = evolve(environment, root=True)
    if allow_network and "network" in case.assumed_permissions:
        environment = evolve(environment, hosts=(ANY_HOST,))
    case = evolve(case, task=evolve(case.task, environment=environment))
    _require_consent(case, allow_root=allow_root, allow_network=allow_network)
    return case


def _require_consent(case: Case, *, allow_root: bool, allow_network: bool) -> None:
    """Raise `UserError` if the case asks for a permission that the user has not given.

    Running the case without the permission would pay for trials that cannot succeed.
    """
    environment = case.task.environment
    hosts = tuple(dict.fromkeys((*environment.hosts, *verifier_task(case).environment.hosts)))
    option_by_permission = {}
    if environment.root and not allow_root:
        option_by_permission["root"] = "--allow-root"
    if ANY_HOST in hosts and not allow_network:
        option_by_permission["the whole network"] = "--allow-network"
    if option_by_permission:
        raise UserError(
            f"{case.origin}: the task asks for {' and '.join(option_by_permission)}. "
            f"If you trust it, pass {' '.join(option_by_permission.values())}."
        )
    if hosts and not allow_network:
        try:
            from skilltrial.gateway.server import egress

            egress.refuse_private_hosts(hosts)
        except UserError as error:
            raise UserError(f"{case.origin}: {error}") from None


def require_consent_to_skill_commands(
    skill: SubjectFiles | None, task: Task, agent: Agent, settings: Settings
) -> None:
    """Raise `UserError` if a skill's commands or hooks would run on the user's machine without consent."""
    if settings.allow_skill_commands or sandboxes.traits(settings.sandbox).isolated:
        return
    installed = [(skill, task.plugin)] if skill and skill.kind.is_invoked else []
    installed += [(companion, Plugin()) for companion in task.companions]
    runnable = skill_parts.RUNS_PROGRAMS & agent.traits.skill_parts
    for files, plugin in installed:
        if parts := sorted(runnable.intersection(skill_parts.used_parts(files, plugin))):
            raise UserError(
                f"The skill {files.name} has {' and '.join(parts).replace('-', ' ')}, which "
                f"--sandbox {settings.sandbox} would run on this machine. "
                "If you trust the skill, pass --allow-skill-commands. Otherwise use --sandbox docker."
            )


def verifier_task(case: Case) -> Task:
    """Return the case's task with the hosts that its verifier may reach."""
    task, verifier = case.task, case.grading.verifier
    if verifier is None or verifier.hosts is None:
        return task
    return evolve(task, environment=evolve(task.environment, hosts=verifier.hosts))


def describe_grants(environment: Environment) -> tuple[str, ...]:
    """Return a label for each permission that the environment has beyond the default, for the report."""
    grants = []
    if environment.root:
        grants.append("root")
    if ANY_HOST in environment.hosts:
        grants.append("network: any public host")
    elif environment.hosts:
        grants.append(f"network: {', '.join(environment.hosts)}")
    return tuple(grants)


def network_opener(settings: Settings, sandbox: Sandbox, task: Task) -> NetworkOpener:
    """Return a function that calls `open_network` for this task, so that a proxy starts only when needed."""
    return partial(open_network, sandbox, task.environment, allow_network=settings.allow_network)


def open_network(sandbox: Sandbox, environment: Environment, *, allow_network: bool) -> Mapping[str, str]:
    """Start a proxy to the environment's hosts, and return the environment variables that point to it.

    The proxy reaches a private address only with --allow-network, and only if the case names that host.
    """
    if not environment.hosts:
        return {}
    allow_private = allow_network and ANY_HOST not in environment.hosts
    from skilltrial.gateway.server import egress

    proxy = egress.EgressProxy(environment.hosts, allow_private=allow_private)
    return egress.proxy_variables(sandbox.listen(proxy.serve))
