"""Load a skill's trigger set: the requests for which an agent should, or should not, load it by itself."""

from attrs import evolve

from skilltrial.errors import UserError
from skilltrial.sources.cases import locations, plugins
from skilltrial.sources.cases.loading import reader_for
from skilltrial.sources.formats.protocol import TriggerQuery
from skilltrial.sources.formats.workspace import shared_environment, skill_copies
from skilltrial.sources.parsing import text
from skilltrial.sources.parsing.models import UnsupportedError
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, discover

__all__ = ["TriggerQuery", "load"]


def load(repo: Repository, subject: Subject) -> list[TriggerQuery]:
    """Return the distinct queries of all the subject's evals, each with the workspace of its eval."""
    reader = reader_for(repo, subject, discover(repo))
    search = locations.find_all_evals(repo, reader, subject)
    for path in search.unread:
        filename = path.rpartition("/")[2].lower()
        if "trigger" in filename and filename.endswith(".json"):
            reader.document(path)  # This raises an error if the file is not valid JSON.
    original = plugins.original_of(repo, subject)
    queries: dict[tuple[str, str], TriggerQuery] = {}
    for case_file in search.files:
        try:
            found = list(case_file.format.triggers(reader, case_file.path))
        except UnsupportedError:
            if "trigger" in case_file.path.rpartition("/")[2].lower():
                raise
            continue  # The file is reported as a refused case.
        for trigger in found:
            if trigger.case:
                case = shared_environment.apply_to_case(
                    reader, trigger.case, locations.folders_in_tests(repo, subject)
                )
                trigger = evolve(trigger, case=skill_copies.remove_from_case(case, original))
            first = queries.setdefault((trigger.query, trigger.task.digest), trigger)
            if first.should_trigger != trigger.should_trigger:
                raise UserError(
                    f"{subject.path}: its evals say that {text.excerpt(trigger.query)} both should "
                    "and should not trigger the skill; remove one of the two entries"
                )
    return list(queries.values())
