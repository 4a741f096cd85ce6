"""Starts the supervisors of worktree sandboxes as forks, for the commands that the fork server runs.

Starting Python takes almost half the time of a short trial. The tests of the sandboxes, and every command
in a new interpreter, still start their supervisors as the product does.
"""

import os
import sys
from pathlib import Path
from subprocess import DEVNULL

from support import forks

# Like the product's command line, this one names `supervisor.main`, so that `ps` shows what each fork is.
_PROGRAM = """
import sys; sys.path += sys.argv[1:3]
from supervisor.main import main
from support.supervisor_server import serve
serve(int(sys.argv[3])); main()
"""


def install():
    """Start the server, and make this process and its forks use it for their worktree sandboxes."""
    from skilltrial.sandboxes import worktree

    folders = Path(worktree.__file__).parent, Path(__file__).parent.parent
    argv = [sys.executable, *worktree._PYTHON_OPTIONS, "-c", _PROGRAM, *folders]
    _, connection = forks.start_server(argv, env={}, cwd="/", stdout=DEVNULL, stderr=DEVNULL)
    worktree._start_supervisor = lambda stream, variables: forks.Fork(connection, variables, [stream])


def serve(descriptor):
    """Return in each fork, once it has the streams, environment and session of a supervisor."""
    variables, [stream] = forks.serve(descriptor)
    os.setsid()
    os.dup2(stream, 0)
    os.dup2(stream, 1)
    os.close(stream)
    os.environ.clear()
    os.environ.update(variables)
