"""The three steps of the GitHub workflow: plan the jobs, run one, and report on them all."""
