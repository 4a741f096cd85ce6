"""Starts the supervisors of worktree sandboxes as forks of a server.

Starting Python takes almost half the time of a short trial. The tests of the sandboxes, and every command
in a new interpreter, still start their supervisors as the product does.
"""

import functools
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


@functools.cache
def connect():
    """Return the connection to this process's server. The first call starts it, and is not thread-safe."""
    from skilltrial.sandboxes import worktree

    folders = Path(worktree.__file__).parent, Path(__file__).parent.parent
    argv = [sys.executable, *worktree._PYTHON_OPTIONS, "-c", _PROGRAM, *folders]
    return forks.start_server(argv, env={}, cwd="/", stdout=DEVNULL, stderr=DEVNULL)


def start_supervisor(stream, variables):
    """Start a supervisor as a fork. This replaces `worktree._start_supervisor`."""
    return forks.Fork(connect(), variables, [stream])


def serve(descriptor):
    """Return in each fork, once it has the streams, environment and session of a supervisor."""
    variables, [stream] = forks.serve(descriptor)
    os.setsid()
    os.dup2(stream, 0)
    os.dup2(stream, 1)
    os.close(stream)
    os.environ.clear()
    os.environ.update(variables)
