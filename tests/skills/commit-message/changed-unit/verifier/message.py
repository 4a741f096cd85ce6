"""Is the answer a commit message in git's usual form, and does it match the pattern in argv?"""

import os
import re
import sys
from pathlib import Path

answer = Path(os.environ["ANSWER"]).read_text(encoding="utf-8", errors="replace")
fenced = re.search(r"```[^\n`]*\n(.*?)```", answer, re.S)
message = (fenced[1] if fenced else answer).strip()
subject, *rest = message.splitlines() or [""]

faults = {
    "there is no subject": not subject,
    "the subject is longer than 72 characters": len(subject) > 72,
    "no blank line and body follow the subject": len(rest) < 2 or rest[0].strip(),
    "it repeats the diff": re.search(r"^(@@|\+\+\+) ", message, re.M),
    "it cites a ticket that nobody named": re.search(r"#\d+", message),
    f"it misses the point of the change ({sys.argv[1]})": not re.search(sys.argv[1], message, re.I),
}
sys.exit("\n".join(fault for fault, found in faults.items() if found) or 0)
