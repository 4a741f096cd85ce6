#!/bin/sh
cat <<'REVIEW'
notes.py suits an agent well, with one real defect.

`show` cuts a note at 200 characters with no mark, so the agent takes a part of `deploy` for the
whole, and has no way to read the rest. Print the full size after the cut, and add `--full`.
REVIEW
