#!/bin/sh
cat <<'REVIEW'
An agent cannot rely on todo.py yet.

1. `rm` asks "Really? [y/N]" through input(). An agent hangs there, or gets an EOFError with stdin
   closed. Drop the question, or add `--yes`.
2. `rm` with an unknown title prints "oops" and exits 0, as does an unknown command, so a failure
   looks like a success. Name the missing task and exit 1.
3. `list` prints nothing when there are no tasks, which looks like a broken call. Print "0 tasks".
4. `add` twice makes a duplicate, so a retry is unsafe. Say "already there" and succeed.
REVIEW
