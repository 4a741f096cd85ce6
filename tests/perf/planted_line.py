"""Checks with the real Claude Code and Codex that a harmful line fails the gate, and that `blame` names it.

The model is scripted. This needs Docker, and runs about 100 containers.
"""

import sys
import tempfile
from pathlib import Path

from perf.measure import print_table, row
from support.instruction_runs import FILE_NAMES, HARM, plant_a_harmful_line


def main():
    """Print the result for each agent, and exit with 1 if one of them is wrong."""
    rows, all_met = [], True
    for agent, name in FILE_NAMES.items():
        with tempfile.TemporaryDirectory() as folder:
            status, lines = plant_a_harmful_line(Path(folder), agent, "docker")
        blamed = [line for line, is_guilty in lines.items() if is_guilty]
        met = (status, blamed) == (1, [HARM])
        all_met &= met
        rows.append(row(f"{agent}, {name}", f"exit {status}, {blamed}", "-", f"exit 1, {[HARM]}", met))
    print_table(rows)
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
