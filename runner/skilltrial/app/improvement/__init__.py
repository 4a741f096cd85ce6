"""`improve`: search for a better version of a subject, and test it on held-out cases.

The procedure is in `skilltrial_core.analysis.questions.improvement`, and `command` connects it to the engine.
`trials` runs the trials that it asks for, and `drafting` has the drafts written and checks them. `evidence`
decides what the author may see. `claims` stores the split, and `patches` writes and applies the patch.

A `Target` says what is edited and what is measured. `body` has the one for the text and the scripts.
`description` has the one for the description, and `queries` chooses the queries that measure it.
"""
