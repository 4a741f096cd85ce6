"""Give a case that has the key `repository` a checkout of the user's repository as its workspace.

`resolving` finds the commit and puts the checkout together. `hidden` lists the paths to leave out, and
`contents` and `archives` search for copies of the subject. `lfs` finds the content of Git LFS files.
`folders` writes the checkout to disk, and `build_context` gives its files to a Dockerfile.
"""

from skilltrial.sources.cases.checkout.resolving import add_to_case, add_to_suite_case, pin

__all__ = ["add_to_case", "add_to_suite_case", "pin"]
