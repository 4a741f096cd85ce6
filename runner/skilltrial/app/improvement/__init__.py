"""Implement `improve`: search for a better version of a subject, and test it on held-out cases.

The procedure is in `skilltrial_core.analysis.questions.improvement`, and `command` connects it to the engine.
`trials` runs the trials that the procedure asks for, and `drafting` gets drafts from the author and checks
them. `evidence` decides what the author may see. `claims` stores the split and the final tests, and `patches`
writes and applies the patch.

Each value of --target is a `Target`, which says what is edited and what is measured. They are in `body` and
`description`. `queries` chooses the queries that measure a description.
"""
