"""The record of a case that skilltrial refused to run."""

from attrs import frozen


@frozen
class RefusedCase:
    """A case that was not run, because its file asks for something that skilltrial does not implement."""

    name: str
    file: str
    reason: str
    key: str | None = None  # the key in the file that caused it, such as `graders[0].config.model`
