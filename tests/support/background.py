"""Starts a command in a fork without waiting for it, for tests that send it signals or requests."""

import contextlib
import os
import subprocess


class BackgroundCommand:
    """A command that is running. `stdout` and `stderr` are text streams."""

    def __init__(self, fork, stdout, stderr):
        self._fork, self.stdout, self.stderr = fork, stdout, stderr

    def send_signal(self, number):
        os.kill(self._fork.pid, number)

    def finish(self, timeout=120):
        """Wait until the command has ended, and return its status and the output that was not yet read.

        That output must fit in a pipe's buffer.
        """
        status = self._fork.wait(timeout)
        return subprocess.CompletedProcess((), status, self.stdout.read(), self.stderr.read())


@contextlib.contextmanager
def running(repo, *args, env=None):
    """Start skilltrial in this repository, and kill it at the end of the block if it has not finished."""
    (stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
    descriptors = [stdout_end, stderr_end, os.open(os.devnull, os.O_WRONLY)]
    fork = repo.fork(*args, env=env, descriptors=descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    with os.fdopen(stdout) as stdout_text, os.fdopen(stderr) as stderr_text:
        try:
            yield BackgroundCommand(fork, stdout_text, stderr_text)
        finally:
            if fork.returncode is None:
                fork.kill()
                fork.wait()
