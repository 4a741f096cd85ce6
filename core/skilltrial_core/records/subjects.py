"""Names the kinds of subject. A subject is the thing under test."""

from enum import StrEnum


class SubjectKind(StrEnum):
    """What a subject is. This decides where its files are installed, and how the agent comes to read them."""

    # It is mounted read-only outside the workspace, and is either invoked by name or chosen by the agent.
    SKILL = "skill"
    # It is copied into the workspace, where the agent reads it because of its name. It is never invoked.
    INSTRUCTION_FILE = "instruction-file"

    @property
    def noun(self) -> str:
        """Return the words for this kind in a sentence, such as "instruction file"."""
        return self.value.replace("-", " ")

    @property
    def with_article(self) -> str:
        """Return the noun with its indefinite article, such as "an instruction file"."""
        return f"{'an' if self.noun[0] in 'aeiou' else 'a'} {self.noun}"

    @property
    def is_invoked(self) -> bool:
        """Return whether an agent invokes such a subject. Only then can it be forced, or have triggers."""
        return self is SubjectKind.SKILL
