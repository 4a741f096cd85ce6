"""Implement `init` with an author.

`batch` goes through the subjects. `subject` drafts, checks and saves the cases of one subject. `own_code`
supports cases that run on the user's repository, and `progress` lets a stopped command resume.
"""
