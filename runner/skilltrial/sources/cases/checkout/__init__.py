"""Give a case that has the key `repository` a checkout of the user's repository as its workspace."""

from skilltrial.sources.cases.checkout.resolving import add_to_case, add_to_suite_case, pin

__all__ = ["add_to_case", "add_to_suite_case", "pin"]
