"""Ask an author for drafts of a subject's cases and trigger set.

`assignment` holds what the author is told. `with_tools` runs an author that writes case folders, and
`with_text` builds them from the replies of a model without tools.
"""
