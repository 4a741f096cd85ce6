"""Runs once in the base image: gather the supervisor, a Python and two shells so that they work in any image.

Usage: make_kit.py KIT, with the `supervisor` package beside this file.
"""

import compileall
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path


def needed_modules(source: Path) -> list[Path]:
    """The files that a Python loads in order to run the supervisor."""
    code = (
        f"import sys; sys.path.append({str(source)!r}); import supervisor.main, supervisor.adapt, warnings;"
        "import encodings.idna, encodings.ascii, encodings.latin_1;"
        "print(*(getattr(module, '__file__', None) or '' for module in sys.modules.values()), sep='\\n')"
    )
    listing = subprocess.check_output([sys.executable, "-I", "-S", "-B", "-c", code], text=True)
    # Without OpenSSL, hashlib uses what is built in, and starts sooner.
    return [Path(line) for line in listing.split() if "_hashlib" not in line]


def main(kit: Path) -> None:
    source, stdlib = Path(__file__).parent, Path(sysconfig.get_path("stdlib"))
    library = kit / "lib" / stdlib.name
    shutil.copytree(source / "supervisor", library / "supervisor")
    for module in needed_modules(source):
        if module.is_relative_to(stdlib):
            (library / module.relative_to(stdlib)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(module, library / module.relative_to(stdlib))
    compileall.compile_dir(library, quiet=1, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)

    (kit / "bin").mkdir()
    for name, program in {"python3": sys.executable, "sh": "/bin/sh", "bash": "/bin/bash"}.items():
        shutil.copy(program, kit / "bin" / name)
    binaries = [*(kit / "bin").iterdir(), *library.rglob("*.so")]
    for line in subprocess.check_output(["ldd", *binaries], text=True).splitlines():
        if found := re.search(r"(/\S+) \(0x", line):
            name = Path(found[1]).name
            shutil.copy(found[1], kit / "lib" / ("ld.so" if name.startswith("ld-") else name))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
