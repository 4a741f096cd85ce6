"""The procedure behind `skilltrial improve`.

1. `first_look` runs the current version, splits the cases, and decides whether they can show a gain.
2. `selection` has drafts written in rounds, and chooses one on the training cases.
3. `final_test` tests that draft once on fresh trials of the held-out cases, and `gate` checks all cases.

`search` joins steps 2 and 3, and `protection` checks the protected cases in both. `source` declares what the
procedure needs from its caller. `records` converts bundles into its inputs and its outcome into the stored
document, and `queries` converts the bundles of loading trials.
"""
