"""Runs the answer's query on hidden rows, and compares its result with expected.json in any order."""

import json
import os
import re
import sqlite3
import sys
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent
STEPS = 10_000_000  # of SQLite's machine: far more than any sound query needs on these few rows


def query_in(answer):
    """The last code block that holds a query; with no such block, the first statement."""
    blocks = re.findall(r"```[^\n`]*\n(.*?)(?:```|\Z)", answer, re.S)
    queries = [block for block in blocks if re.search(r"\bselect\b", block, re.I)]
    if queries:
        return queries[-1]
    bare = re.search(r"^\s*(select|with)\b[^;]*", answer, re.I | re.M)
    return bare[0] if bare else sys.exit("the answer holds no query")


def main():
    query = query_in(Path(os.environ["ANSWER"]).read_text(encoding="utf-8", errors="replace"))
    database = sqlite3.connect(":memory:")
    database.executescript((HERE / "rows.sql").read_text())
    database.execute("PRAGMA query_only = ON")
    database.set_progress_handler(lambda: True, STEPS)
    try:
        rows = database.execute(query).fetchmany(100)
    except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
        sys.exit(f"the query does not run: {error}")
    expected = [tuple(row) for row in json.loads((HERE / "expected.json").read_text())]
    if Counter(rows) != Counter(expected):
        sys.exit(f"expected {expected}\nbut got  {rows}")
    print(f"all {len(rows)} rows are right")


if __name__ == "__main__":
    main()
