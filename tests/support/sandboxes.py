"""One Docker sandbox for all the tests of a process, and short ways to use a box."""

import atexit
import functools
import sys
import time

from attrs import frozen

from skilltrial import sandboxes
from skilltrial.case import Environment
from skilltrial.sandboxes.protocol import BoxSpec, Command, Finished


def say(text):
    print(text, file=sys.stderr)


@functools.cache
def shared_sandbox(name="docker"):
    """Never cancel or close it: make one of your own for that."""
    sandbox = sandboxes.create(name, say=say)
    atexit.register(sandbox.close)
    sandbox.prepare(None)
    return sandbox


def docker_sandbox():
    return shared_sandbox("docker")


def base_image():
    """An `Image`, whose `name` Docker resolves and a Dockerfile can start from."""
    return docker_sandbox().image(Environment())


def open_box(sandbox=None, *, environment=None, skills=(), runtime=None, without=(), lifetime=600):
    sandbox, environment = sandbox or docker_sandbox(), environment or Environment()
    sandbox.prepare(runtime)
    image = sandbox.image(environment, without=without)
    return sandbox.open(BoxSpec(image, environment, tuple(skills), runtime, lifetime))


def within(seconds):
    """A `seconds_left` that counts down from now."""
    deadline = time.monotonic() + seconds
    return lambda: deadline - time.monotonic()


@frozen
class Ran:
    finished: Finished
    out: str
    err: str

    @property
    def status(self):
        return self.finished.status


def run(box, *argv, seconds=60, **options):
    out, err = bytearray(), bytearray()
    finished = box.run(Command(argv, within(seconds), stdout=out.extend, stderr=err.extend, **options))
    return Ran(finished, out.decode(errors="replace"), err.decode(errors="replace"))


def sh(box, script, **options):
    return run(box, "sh", "-c", script, **options)
