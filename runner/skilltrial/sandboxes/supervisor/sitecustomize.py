# First on a grader's PYTHONPATH, and run by the image's own Python. One too old to read it says so on
# stderr, and goes on.
#
# `python -m pytest` searches the workspace before the installed packages, where the agent could have left a
# `pytest.py` or a plug-in. So the test runner is loaded now, before the workspace is searched. The tests
# still import the agent's code from there. Being first, this also hides a start-up hook of the same name.
#
# `python -c 'import json'` has the same hole, so the modules that checks are written with are loaded early
# too. Not the whole standard library: the task may well be to write a `statistics.py` or a `calendar.py`.
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_TOOLS = "argparse ast csv difflib glob hashlib json pathlib re shutil sqlite3 subprocess tomllib"


def _load_before_the_workspace() -> None:
    arguments = getattr(sys, "orig_argv", None) or _command_line()
    module = arguments[arguments.index("-m") + 1 :][:1] if "-m" in arguments else []
    ours = sys.modules.pop(__name__)  # so that the image's own hook runs too
    runners = [name for name in module if name in ("pytest", "unittest")]
    inline = module == ["json.tool"] or getattr(sys, "argv", [""])[0] in ("-c", "-", "")
    for name in ["sitecustomize", *runners, *(_TOOLS.split() if inline and _shadows() else [])]:
        try:
            __import__(name)
        except ImportError:
            continue
    sys.modules.setdefault(__name__, ours)
    if module == ["pytest"] and "importlib.metadata" in sys.modules:
        metadata, installed = sys.modules["importlib.metadata"], list(sys.path)
        find = metadata.distributions
        vars(metadata)["distributions"] = lambda **where: find(**dict({"path": installed}, **where))


def _shadows() -> bool:
    """Whether the current folder may hide a standard module. Before 3.10, Python does not list them."""
    try:
        held = {name.partition(".")[0] for name in os.listdir(".")}
    except OSError:  # a folder may be searched and yet not be listed
        return True
    return not held.isdisjoint(getattr(sys, "stdlib_module_names", held))


def _command_line() -> "list[str]":
    try:
        with open("/proc/self/cmdline", "rb") as file:
            return file.read().decode(errors="replace").split("\0")
    except OSError:
        return []


_path = list(sys.path)
_added = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":")}
sys.path[:] = [entry for entry in _path if os.path.abspath(entry) not in _added | {_HERE}]
try:
    _load_before_the_workspace()
finally:
    sys.path[:] = _path
