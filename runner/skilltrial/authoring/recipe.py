"""Write a Dockerfile that installs the programs and packages that a skill itself needs."""

import re
import shlex
import textwrap
from collections.abc import Iterable

from skilltrial.sources.requirements.packages import MODULES, PROGRAMS, Package
from skilltrial.sources.requirements.scan import Requirements

_IN_THE_BASE_IMAGE = {"bash", "ca-certificates", "curl", "git", "jq", "procps", "unzip"}
_IN_THE_BASE_IMAGE |= {"pip", "python3", "python3-pip", "python3-venv"}
_HEAD = """\
# The image for this skill's cases, on every arm. `skilltrial init` wrote it from what the skill's files
# import, run and say to install. Remove what your cases do not need; `skilltrial check` builds it.
FROM skilltrial-base"""
_MAGICK = r"""# Debian 12 has ImageMagick 6, which has a program for each of `magick`'s commands.
RUN printf '%s\n' '#!/bin/sh' \
    'case $1 in compare|composite|convert|identify|mogrify|montage) exec "$@";; esac' \
    'exec convert "$@"' > /usr/local/bin/magick && chmod +x /usr/local/bin/magick"""


def dockerfile(needs: Requirements) -> str | None:
    """Return the text of the Dockerfile, or None if there is nothing to add to the base image."""
    programs = needs.programs.keys() - needs.project_tools
    known = [PROGRAMS[name] for name in programs if name in PROGRAMS]
    known += [Package("pip", MODULES[name]) for name in needs.modules if name in MODULES]
    if any(package.manager == "npm" for package in needs.packages):
        known.append(PROGRAMS["npm"])
    apt, pip, npm = (_package_names(manager, [*needs.packages, *known]) for manager in ("apt", "pip", "npm"))
    covered = {_base_name(name) for name in (*pip, *npm)}
    unknown = [name for name in needs.modules if name not in MODULES] + list(needs.node_modules)
    unknown = sorted(name for name in unknown if _base_name(name) not in covered)
    if not (apt or pip or npm):
        return None
    lines = [_HEAD]
    if apt:
        install = "RUN apt-get update && apt-get install --yes --no-install-recommends"
        lines.append(f"{_wrapped_command(install, apt)} \\\n    && rm -rf /var/lib/apt/lists/*")
    if "magick" in needs.programs:
        lines.append(_MAGICK)
    if pip:
        lines.append(_wrapped_command("RUN pip install --no-cache-dir", pip))
    if "playwright" in map(_base_name, pip):
        lines += ["ENV PLAYWRIGHT_BROWSERS_PATH=/opt/browsers", "RUN playwright install --with-deps chromium"]
    if npm:
        lines.append("# At the root, where `import` finds them too.")
        lines.append(_wrapped_command("RUN npm install --prefix / --no-save", npm))
        lines.append("ENV PATH=$PATH:/node_modules/.bin")
    if unknown:
        comment = f"The skill also imports these, and does not say from which package: {', '.join(unknown)}"
        lines += textwrap.wrap(comment, 100, initial_indent="# ", subsequent_indent="# ")
    if tools := sorted(name for name in needs.project_tools if PROGRAMS[name].name not in apt):
        lines.append(
            f"# The skill runs these on the user's project. Add any that a case needs: {', '.join(tools)}"
        )
    return "\n".join(lines) + "\n"


def _base_name(name: str) -> str:
    """Return a package's name without its version or extras, in a form that can be compared."""
    return re.split(r"(?<=.)[@\[=<>~!]", name)[0].lower().replace("_", "-")


def _package_names(manager: str, packages: Iterable[Package]) -> list[str]:
    """Return the sorted names of one package manager's packages that the base image does not have.

    If a package is named twice, the longer form is kept, since it has a version or an extra.
    """
    chosen: dict[str, str] = {}
    for name in (package.name for package in packages if package.manager == manager):
        if name not in _IN_THE_BASE_IMAGE and len(name) > len(chosen.get(_base_name(name), "")):
            chosen[_base_name(name)] = name
    return [chosen[name] for name in sorted(chosen)]


def _wrapped_command(command: str, names: list[str]) -> str:
    """Return the command with the names as its arguments, on continuation lines."""
    words = " ".join(map(shlex.quote, names))
    lines = textwrap.wrap(words, 100, break_long_words=False, break_on_hyphens=False)
    return " \\\n    ".join([command, *lines])
