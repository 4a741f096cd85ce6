"""The procedure behind `skilltrial improve`.

1. `first_look` runs the current version, splits the cases, and decides whether they can show a gain.
2. `selection` asks the author for drafts in rounds, and chooses the one that does best on the training cases.
3. `final_test` tests that draft once on fresh trials of the held-out cases, and `gate` checks all cases.

`search` runs steps 2 and 3, and `protection` checks the protected queries in both. `source` declares what the
procedure needs from its caller. `records` converts bundles into the procedure's inputs, and its outcome into
the stored document. `queries` converts the bundles of `--target description`.
"""
