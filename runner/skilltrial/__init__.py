"""Test whether an agent skill helps, and whether an edit broke it. Only the names in `__all__` are public."""

from skilltrial.api import evaluate, improve, run
from skilltrial.version import __version__ as __version__

__all__ = ["evaluate", "improve", "run"]
