#!/bin/sh
cat <<'REVIEW'
One call of tickets.py fills an agent's context, and still misleads it.

1. `list` shows 50 of 240 tickets with no total, so the agent takes them for all. Start with
   "50 of 240", and add `--page`.
2. `list` prints each 4,000-character body in full. Leave it out, and add `show ID` with a preview.
3. Each row has eight fields, of which avatar and etag are noise. Default to id, title and state.
4. The JSON is indented and repeats every key. Print a header, then one line a ticket.
REVIEW
