"""Finds the problems of a case that can be seen before any trial is paid for."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from skilltrial import agents
from skilltrial.agents import skill_text
from skilltrial.agents.loading_edits import MANUAL_ONLY
from skilltrial.agents.protocol import AgentTraits
from skilltrial.case import Case, SubjectFiles
from skilltrial.sources.parsing import text
from skilltrial.sources.subjects.versions import is_lfs_pointer
from skilltrial.text import is_text
from skilltrial.tree import Tree
from skilltrial_core.records.refusals import RefusedCase

STARTER_PROMPT = "Make up a small, realistic task in the area below. State it, then carry it out."
NO_SERVER_ADVICE = (
    "nothing in the case starts a server on that port. Every process of the agent is killed before grading, "
    "so start the server in setup.sh or in the verifier"
)

_MAX_CASES_NAMED = 3

_LOCAL_HOST = r"""(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])"""
# This machine's address followed by a port, or in a URL without a port.
_LOCAL_ADDRESS = re.compile(
    rf"""{_LOCAL_HOST}(?::|["']?,\s*(?:port\s*=\s*)?| +(?:-p +)?)(?P<port>\d{{2,5}})\b"""
    rf"""|(?P<scheme>https?)://{_LOCAL_HOST}[/"'\s]"""
)
_NETWORK_CLIENT = re.compile(
    r"\b(?:curl|wget|nc|urlopen|requests|httpx|fetch|connect(?:_ex)?|create_connection|grpc|psql|redis)\b"
)
# A command that runs in the background, or code that starts a process, a thread or a well-known server.
_STARTS_SERVER = re.compile(
    r"(?m)[^&]&[ \t]*(?:#.*)?$|[^&>]& |\b(?:Popen|Thread|spawn|nohup|setsid|serve_forever)\b"
    r"|\bservice \S+ (?:re)?start\b|\bpg_ctl|\bdaemonize\b|^[ \t]*nginx\b"
)


def find_warnings(cases: Sequence[Case], skills: Sequence[SubjectFiles]) -> Iterator[str]:
    """Yield a warning for each problem that could make the trials of these cases misleading."""
    yield from _not_provided_warnings(cases)
    yield from _lfs_warnings(cases, skills)
    for case in cases:
        if port := unserved_port(case):
            yield f"The check of {case.name} calls port {port}, and {NO_SERVER_ADVICE}."
        if is_starter(case):
            yield (
                f"The case {case.name} is still the starter case from `init`, so it shows little. "
                "Replace its prompt with a real task."
            )


def auto_invocation_warnings(skill: SubjectFiles) -> Iterator[str]:
    """Yield a warning if the skill itself tells agents not to load it."""
    if str(skill_text.read(skill).meta.get(MANUAL_ONLY)).lower() == "true":
        yield (
            f"The skill sets `{MANUAL_ONLY}: true`, which tells the agent never to load it by itself. "
            "Remove that field, or use `--invoke forced`."
        )


def _not_provided_warnings(cases: Sequence[Case]) -> Iterator[str]:
    """Yield a warning for each thing that a case asks for and that skilltrial cannot provide."""
    case_names_by_thing = defaultdict(list)
    for case in cases:
        for thing in case.not_provided:
            case_names_by_thing[thing].append(case.name)
    for thing, names in case_names_by_thing.items():
        if len(names) == 1:
            affected = f"the case {names[0]}"
        elif len(names) <= _MAX_CASES_NAMED:
            affected = f"the cases {', '.join(names)}"
        else:
            affected = f"{len(names)} cases"
        yield f"Not provided: {thing}. This may change the result of {affected}."


def _lfs_warnings(cases: Sequence[Case], skills: Sequence[SubjectFiles]) -> Iterator[str]:
    """Yield one warning if any file of the skills or cases is a Git LFS pointer."""
    pointers = [
        f"{path} of the {skill.kind.noun}" for skill in skills for path in _lfs_pointer_paths(skill.tree)
    ]
    pointers += [f"{path} of {case.name}" for case in cases for path in lfs_pointers(case)]
    if pointers:
        first, *others = dict.fromkeys(pointers)
        also = f" The same is true of {len(others):,} more files." if others else ""
        yield f"{first} is a Git LFS pointer and not the file itself.{also} Run `git lfs pull`."


def lfs_pointers(case: Case) -> list[str]:
    """Describe each file of the case that is a Git LFS pointer, as in "data.bin in the fixture"."""
    task = case.task
    trees = {
        "the fixture": task.fixture,
        "the verifier": case.grading.files,
        "the image": task.environment.build or Tree(),
    }
    trees |= {f"the companion {skill.name}": skill.tree for skill in task.companions}
    return [f"{path} in {part}" for part, tree in trees.items() for path in _lfs_pointer_paths(tree)]


def _lfs_pointer_paths(tree: Tree) -> list[str]:
    """Return the paths of the files that are Git LFS pointers."""
    return [entry.path for entry in tree.entries if is_lfs_pointer(entry.data)]


def is_starter(case: Case) -> bool:
    """Return whether the case still has the placeholder prompt that `init` writes."""
    return case.task.turns[0].startswith(STARTER_PROMPT)


def unserved_port(case: Case) -> str | None:
    """Return the local port that the case's checks connect to, if only the agent could start a server there.

    Such a check always fails, because the agent's processes are killed before grading.
    """
    entries = case.grading.files.entries
    sources = [entry.data.decode(errors="replace") for entry in entries if is_text(entry.data[:512])]
    sources.append(case.grading.hard_assertion or "")
    port = next(filter(None, map(_local_port_called, sources)), None)
    if port is None or case.task.setup or _image_may_start_services(case):
        return None
    return None if any(_STARTS_SERVER.search(source) for source in sources) else port


def _local_port_called(source: str) -> str | None:
    """Return the first port on this machine that a script seems to connect to, or None."""
    address = _LOCAL_ADDRESS.search(source) if _NETWORK_CLIENT.search(source) else None
    if address is None:
        return None
    return address["port"] or ("443" if address["scheme"] == "https" else "80")


def _image_may_start_services(case: Case) -> bool:
    """Return whether the case runs its image's entrypoint, and the image may have one."""
    environment = case.task.environment
    if not environment.startup:
        return False
    dockerfile = environment.build.get("Dockerfile") if environment.build else None
    return dockerfile is None or b"ENTRYPOINT" in dockerfile.data.upper()


def split_by_agent_support(
    cases: Iterable[Case], agent_names: Sequence[str]
) -> tuple[list[Case], list[RefusedCase]]:
    """Return the cases that all these agents can run, and a refusal for each of the other cases."""
    runnable, refused = [], []
    for case in cases:
        refusals = [refusal for agent in agent_names if (refusal := agent_refusal(case, agent))]
        if refusals:
            refused.append(refusals[0])
        else:
            runnable.append(case)
    return runnable, refused


def agent_refusal(case: Case, agent: str) -> RefusedCase | None:
    """Return why the named agent cannot run the case as it is written, or None if it can."""
    if agent not in agents.NAMES:
        return None
    for feature, is_supported in _special_features(case):
        if not is_supported(agents.traits(agent)):
            capable = [name for name in agents.NAMES if is_supported(agents.traits(name))]
            cause = f"{feature} does not work with the {agent} agent; use --agent {' or '.join(capable)}"
            return RefusedCase(case.name, case.origin, cause)
    return None


def _special_features(case: Case) -> Iterator[tuple[str, Callable[[AgentTraits], bool]]]:
    """Yield each feature of a case that only some agents support, with a test of an agent's traits."""
    options = case.task.options
    if options and options.required_by:
        yield options.required_by, lambda traits: traits.options
    for server in case.task.servers:
        yield f"the MCP server {text.excerpt(server.name)}", lambda traits: traits.mcp
