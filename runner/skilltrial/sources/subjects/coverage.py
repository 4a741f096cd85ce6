"""Work out which sections of a subject its cases exercise."""

import re
from collections import Counter
from collections.abc import Iterable

from skilltrial.case import Case, SubjectFiles
from skilltrial.sources.subjects import pieces

_INLINE_CODE = re.compile(r"(?<!`)`([^`\n]{4,80})`(?!`)")


class SectionIndex:
    """The sections of a subject's main file, under the names that `ablate` gives them."""

    def __init__(self, files: SubjectFiles) -> None:
        lines = files.main_entry.data.splitlines(keepends=True) if files.main_entry else []
        texts = {
            part.text: b"".join(lines[part.start : part.end]).decode(errors="replace")
            for part in pieces.split_into_parts(files)
            if part.start is not None and part.path == files.main_file
        }
        terms = {name: set(_INLINE_CODE.findall(source)) for name, source in texts.items()}
        counts = Counter(term for found in terms.values() for term in found)
        # By section: its inline code that no other section has, except for ordinary words.
        self._terms = {
            name: [term for term in found if counts[term] == 1 and not term.isalpha()]
            for name, found in terms.items()
        }

    def exercised_by(self, case: Case) -> tuple[str, ...]:
        """Return the sections that a case names in `sections`, or whose inline code its grading uses."""
        declared = set(map(_normalize, case.provenance.sections if case.provenance else ()))
        grading = case.grading
        sources = [*grading.rubric, grading.expected or "", grading.hard_assertion or ""]
        sources += [entry.data.decode(errors="replace") for entry in grading.files.entries]
        return tuple(
            name
            for name, terms in self._terms.items()
            if _normalize(name) in declared or any(term in source for term in terms for source in sources)
        )

    def unexercised(self, cases: Iterable[Case]) -> tuple[str, ...]:
        """Return the sections that none of the cases exercises."""
        exercised = {name for case in cases for name in self.exercised_by(case)}
        return tuple(name for name in self._terms if name not in exercised)


def _normalize(heading: str) -> str:
    """Return a heading's words in lower case, without its Markdown marks."""
    return " ".join(re.findall(r"\w+", heading.casefold())) or heading
