"""The JSON Schemas of the runner's own documents. `python -m skilltrial.schemas DIR` writes them."""

import sys
from pathlib import Path

from skilltrial.app.commands.show import ShownTrial
from skilltrial.app.improvement.claims import StoredSplit
from skilltrial.app.workflow.job import JobStamp
from skilltrial.app.workflow.plan import WorkflowPlan
from skilltrial.authoring.report import InitEstimate, InitReport
from skilltrial.engine.author.storage import StoredAuthorJob
from skilltrial.engine.estimate import DryRun
from skilltrial.engine.store import (
    StoredGrade,
    StoredJudgement,
    StoredRun,
    StoredScore,
    StoredTranscript,
    StoredView,
)
from skilltrial_core import schemas

DOCUMENTS = {
    "store-run": StoredRun,
    "store-grade": StoredGrade,
    "store-ruling": StoredJudgement,
    "store-transcript": StoredTranscript,
    "store-score": StoredScore,
    "store-view": StoredView,
    "store-author": StoredAuthorJob,
    "store-split": StoredSplit,
    "dry-run": DryRun,
    "show": ShownTrial,
    "init": InitReport,
    "init-dry-run": InitEstimate,
    "ci-plan": WorkflowPlan,
    "ci-job": JobStamp,
}


def published() -> dict[str, str]:
    """Return the text of each schema, by its file name."""
    return {f"{name}.schema.json": schemas.text(cls) for name, cls in DOCUMENTS.items()}


if __name__ == "__main__":
    for file_name, content in published().items():
        Path(sys.argv[1], file_name).write_text(content, encoding="utf-8")
