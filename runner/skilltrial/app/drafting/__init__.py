"""The work of `init` with an author.

`batch` goes through the subjects, and `subject` has one subject's cases drafted, checked and saved.
"""
