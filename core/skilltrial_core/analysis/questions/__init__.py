"""The procedures behind `compare`, `blame`, `ablate` and `improve`.

Each one runs a first round of trials to find suspects: a draft, a hunk or a part of the skill. It then tests
the suspects on fresh trials, and chooses each further round by the results so far.
"""
