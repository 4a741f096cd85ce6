"""Runs the author: the agent that writes cases for `init` and drafts for `improve`.

`selection` chooses its agent and model, `jobs` defines what it is given and what it returns, and `runner`
runs the jobs. `execution` runs a single job, `screening` decides which of its files are accepted, `storage`
keeps finished jobs, and `costs` estimates their price.
"""
