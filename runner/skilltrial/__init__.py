"""The runner: finds skills and cases, runs trials in sandboxes, and hands the core a bundle."""

__version__ = "0.1.0"
