"""Adds a sandbox for tests to the product's table, in each process that has this folder on its PYTHONPATH.

It is the worktree sandbox, declared to have known inputs, so that reuse can be tested without containers.
"""

import importlib.util
import sys

if importlib.util.find_spec("skilltrial"):
    from skilltrial import sandboxes

    maker, traits = sandboxes._PROVIDERS["worktree"]
    sandboxes._PROVIDERS["reusing-worktree"] = maker, traits._replace(trials_reusable=True)
    sandboxes.NAMES = tuple(sandboxes._PROVIDERS)
    # A fork server has already imported the options, with the list of sandboxes that it had then.
    if options := sys.modules.get("skilltrial.app.options"):
        options.OPTIONS["sandbox"]["type"].choices = sandboxes.NAMES
