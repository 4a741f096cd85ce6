"""Runs once, as root, to fit any image for trials. What it leaves is kept as a thin layer."""

import contextlib
import json
import os
import re
import stat
import sys

from . import files

_SKIP = ("/proc", "/sys", "/dev")
_NAME = re.compile(rb"""\A(?:\xef\xbb\xbf)?\s*---.*?^name:[ \t]*["']?([^"'\s#]+)""", re.DOTALL | re.MULTILINE)


def _names(skill_file: str) -> set[str]:
    """What a skill may be known by: its folder, and the name that it gives itself."""
    names = {os.path.basename(os.path.dirname(skill_file))}
    with contextlib.suppress(OSError):
        if found := _NAME.search(b"".join(files.chunks(os.path.realpath(skill_file), 8192))):
            names.add(found[1].decode(errors="replace"))
    return {name.lower() for name in names}


def _remove_skills(names: set[str], workspace: str) -> None:
    copies = []
    for folder, below, held in os.walk("/"):  # which, unlike `files.walk`, need not look at every file
        below[:] = [name for name in below if os.path.join(folder, name) not in _SKIP]
        found = [os.path.join(folder, name) for name in held if name.lower() == "skill.md"]
        copies += [path for path in found if _names(path) & names]
    for copy in copies:
        folder = os.path.dirname(copy)
        # A skill file that lies loose in the workspace, or in a folder such as /root, goes alone.
        loose = files.within(workspace, folder) or (folder.count("/") < 2 and folder[1:].lower() not in names)
        files.remove(copy if loose else folder)


def _enrol(table: str, uid: int, line: str) -> None:
    with open(table, "a+b") as file:
        file.seek(0)
        text = file.read()
        if not re.search(rb"^[^:]*:[^:]*:%d:" % uid, text, re.MULTILINE):
            file.write(b"\n" * (text[-1:] not in (b"", b"\n")) + line.encode() + b"\n")


def _hand_over(folder: str, uid: int) -> None:
    os.makedirs(top := os.path.realpath(folder), exist_ok=True)
    for path, found in [(top, os.lstat(top)), *files.walk(top, _SKIP)]:
        if found and found.st_uid != uid:
            os.lchown(path, uid, uid)
    os.chmod(top, stat.S_IMODE(os.lstat(top).st_mode) | 0o700)
    while (top := os.path.dirname(top)) != "/":
        if not (mode := os.stat(top).st_mode) & 0o001:
            os.chmod(top, stat.S_IMODE(mode) | 0o001)


def main() -> None:
    plan = json.loads(sys.argv[1])
    uid, home = plan["uid"], plan["home"]
    if os.spawnl(os.P_WAIT, "/bin/sh", "sh", "-c", ":"):
        sys.exit("its /bin/sh is missing, or is for a processor that this engine cannot emulate")
    if plan["without"]:
        _remove_skills({name.lower() for name in plan["without"]}, plan["workspace"])
    os.makedirs("/etc", exist_ok=True)
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    _enrol("/etc/passwd", uid, f"agent:x:{uid}:{uid}:agent:{home}:{shell}")
    _enrol("/etc/group", uid, f"agent:x:{uid}:")
    for folder in (plan["workspace"], home, *plan["folders"]):
        _hand_over(folder, uid)
    os.makedirs("/tmp", exist_ok=True)
    os.chmod("/tmp", 0o1777)
