"""Does a review report the planted defects, in whatever words, and claim none that the tool lacks?

findings.ini has a section per claim. A review makes a claim when one passage of it matches every
pattern of `all`, and not the pattern `unless`.
"""

import configparser
import os
import re
import sys
from pathlib import Path

PASSAGE = 5  # lines: enough for a heading, the evidence and the fix


def prose(answer, source):
    """The review's own lines, less any that only repeat the tool's source."""
    quoted = {line.strip() for line in source.splitlines()}
    lines = [line for line in answer.splitlines() if line.strip() not in quoted]
    plain = (re.sub("[*`]", "", line).replace("\u2019", "'").strip() for line in lines)
    return [line for line in plain if line]


def makes(claim, passages):
    patterns = claim["all"].strip().splitlines()
    return any(
        all(re.search(pattern, passage, re.I) for pattern in patterns)
        and not ("unless" in claim and re.search(claim["unless"], passage, re.I))
        for passage in passages
    )


def main(tool):
    claims = configparser.ConfigParser(interpolation=None)
    claims.read(Path(__file__).with_name("findings.ini"), encoding="utf-8")
    answer = Path(os.environ["ANSWER"]).read_text(encoding="utf-8", errors="replace")
    lines = prose(answer, tool.read_text(errors="replace") if tool.is_file() else "")
    passages = [" ".join(lines[start : start + PASSAGE]) for start in range(len(lines))]
    # A false claim must stand in one sentence, so that two true remarks never add up to one.
    sentences = [sentence for line in lines for sentence in re.split(r"(?<=[.;!?])\s", line)]
    failed = False
    for name in claims.sections():
        if claims[name].getboolean("planted"):
            good = makes(claims[name], passages)
            print("found:" if good else "MISSED:", name)
        else:
            good = not makes(claims[name], sentences)
            print("not claimed:" if good else "INVENTED:", name)
        failed = failed or not good
    return failed


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
