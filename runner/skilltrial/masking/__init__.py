"""Keeps secrets out of what is printed, stored, reported or sent to another model."""

from skilltrial.masking.detection import SECRET_FILE_NOTE, is_secret_file
from skilltrial.masking.mask import SecretMask

__all__ = ["SECRET_FILE_NOTE", "SecretMask", "is_secret_file"]
