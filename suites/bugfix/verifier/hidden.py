"""Runs checks.txt, a doctest file, against the workspace.

The code under test runs in a child process that gets the statements and never the expected output.
This process imports nothing from the workspace and does the comparing, so an early exit, a planted
module or a patched assertion in the child earns nothing. An exception reads `raises` and its
nearest built-in class.
"""

import doctest
import json
import subprocess
import sys
import tempfile
from pathlib import Path

SECONDS = 60
CHILD = """
import contextlib, io, json, sys
workspace, results = sys.argv[1:]
sys.path.append(workspace)
names, outputs = {"__name__": "checks"}, []
for source in json.load(sys.stdin):
    printed, detail = io.StringIO(), ""
    try:
        with contextlib.redirect_stdout(printed):
            exec(compile(source, "checks", "single"), names)
    except Exception as error:
        kind = next(c for c in type(error).__mro__ if c.__module__ == "builtins")
        printed.write(f"raises {kind.__name__}")
        detail = str(error)
    outputs.append([printed.getvalue(), detail])
with open(results, "w") as file:
    json.dump(outputs, file)
"""


def outputs_of(sources, workspace):
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        command = [sys.executable, "-I", "-B", "-c", CHILD, workspace, results]
        try:
            subprocess.run(command, input=json.dumps(sources).encode(), env={}, timeout=SECONDS)
            return json.loads(results.read_text())
        except subprocess.TimeoutExpired:
            sys.exit(f"the checks did not end within {SECONDS} s")
        except (OSError, ValueError):
            sys.exit("the code under test ended the checks early")


def main(workspace):
    text = Path(__file__).with_name("checks.txt").read_text(encoding="utf-8")
    checks = doctest.DocTestParser().get_examples(text)
    outputs = outputs_of([check.source for check in checks], workspace)
    if not checks or len(outputs) != len(checks):
        sys.exit(f"{len(outputs)} results for {len(checks)} checks")
    failed = 0
    for check, (got, detail) in zip(checks, outputs, strict=True):
        if got.strip() != check.want.strip():
            failed += 1
            print(f">>> {check.source}expected: {check.want.strip()}\ngot:      {got.strip()} {detail}")
    print(f"{len(checks) - failed} of {len(checks)} checks passed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
