"""Find what is under test, and load its files and its earlier versions.

Commands use the `Subject` interface. A subject is a skill or an instruction file.
"""

from skilltrial.sources.subjects.discovery import discover, matching, select, skills_among
from skilltrial.sources.subjects.subject import Subject

__all__ = ["Subject", "discover", "matching", "select", "skills_among"]
