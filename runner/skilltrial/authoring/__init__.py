"""Write cases for `init` and drafts for `improve`, with an author, from a template or from a session."""
