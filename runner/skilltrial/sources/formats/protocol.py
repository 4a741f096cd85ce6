"""Define what a case format declares about itself. Other code uses this, and never a format's name."""

import importlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

from attrs import evolve, field, frozen

from skilltrial.case import Case, Task
from skilltrial.sources.formats.reader import CaseReader
from skilltrial_core.records.refusals import RefusedCase

# A function that takes a skill's aliases and returns whether a case is about that skill.
IsAbout = Callable[[Collection[str]], bool]


@frozen
class TriggerQuery:
    """A user's request, and whether an agent should load the skill for it."""

    query: str
    should_trigger: bool
    # The eval that the query comes from. The agent gets its files and set-up. None if there is only a query.
    case: Case | None = field(default=None, eq=False)
    refusal: str | None = field(default=None, eq=False)  # Why that eval cannot be run, and its file.

    @property
    def task(self) -> Task:
        """Return the first turn in the eval's workspace, without the limits that the eval sets for a run."""
        task = self.case.task if self.case else Task((self.query,))
        return evolve(task, turns=task.turns[:1], timeout=None, max_turns=None)


@frozen(kw_only=True)
class CaseFolderLayout:
    """The layout of a format's case folder.

    It is used to recognise case folders in a list of paths, so that they are not installed with a skill.
    """

    case_files: tuple[str, ...]  # A file with one of these lower-case names makes its folder a case.
    input_folder: str  # The subfolder that the agent gets. A SKILL.md there is test data, not a skill.
    grader_folders: tuple[str, ...] = ()  # The subfolders that only graders get.
    # The subfolder with the skills that the case tests. A case that contains its skills may be anywhere.
    skills: str | None = None


@frozen(kw_only=True, eq=False)
class CaseFormat:
    """The functions that find and read the files of one case format.

    A format must set `read`, and either `find` or `recognizes`. Unless its comment says otherwise, a
    function takes the reader and the path of a file in this format.
    """

    # Return the files directly in a folder that define cases in this format.
    find: Callable[[CaseReader, str], list[str]] = lambda reader, folder: []
    # Return the files that test the reader's skill and are in a folder that several skills share.
    find_shared: Callable[[CaseReader], list[str]] = lambda reader: []
    # Decide whether parsed JSON or YAML is in this format. Such a file is read in any folder.
    recognizes: Callable[[Any], bool] = lambda data: False
    # Return the skills that the evals in parsed data name. This is used if neither the file's top-level keys
    # nor its path name a skill.
    subjects: Callable[[Any], Sequence[str]] = lambda data: ()
    # Return the file's cases, including the refused ones. An `UnsupportedError` refuses the whole file.
    # Any other `UserError` reports a mistake in the file, and stops the skill's run.
    read: Callable[[CaseReader, str], Sequence[Case | RefusedCase]]
    # Count the file's cases, including the refused ones, without reading fixtures. `list` uses this.
    count: Callable[[CaseReader, str], int] = lambda reader, file: 1
    # Return the refusals that can be found without reading fixtures. It may raise `UnsupportedError`.
    refused: Callable[[CaseReader, str], Sequence[RefusedCase]] = lambda reader, file: ()
    # Return the other skills that the cases need. `--changed` uses this.
    companions: Callable[[CaseReader, str], Sequence[str]] = lambda reader, file: ()
    # Return the paths outside the file's folder that the cases read. `--changed` uses this too.
    inputs: Callable[[CaseReader, str], Sequence[str]] = lambda reader, file: ()
    # Return the commits, tags and branches of the repository that the cases need. The workflow fetches them.
    refs: Callable[[CaseReader, str], Sequence[str]] = lambda reader, file: ()
    # Return the file's trigger queries.
    triggers: Callable[[CaseReader, str], Sequence[TriggerQuery]] = lambda reader, file: ()
    # Return the other files that define the file's evals.
    parts: Callable[[CaseReader, str], Sequence[str]] = lambda reader, file: ()
    # Return a test of which skill a case is about. Set this if cases may be in a folder that the skills of a
    # plugin share. That folder is the third argument.
    about: Callable[[CaseReader, str, str], IsAbout] | None = None

    folder: CaseFolderLayout | None = None
    # Whether everything beside the file is part of the case. Setting `folder` or `about` implies this.
    is_a_folder: bool = False
    # The lower-case names of the format's folders and files directly inside a skill or a plugin. They are
    # searched for cases, and no agent gets them.
    eval_folders: tuple[str, ...] = ()
    eval_files: tuple[str, ...] = ()
    data_folders: tuple[str, ...] = ()  # The subfolders of `eval_folders` that hold data and no cases.


def lazy(module: str, function: str) -> Callable[..., Any]:
    """Return a function that imports a module when it is first called, and then calls its `function`.

    Every command loads every format, but most repositories use only one, and a schema is slow to import.
    """
    return lambda *args: getattr(importlib.import_module(module), function)(*args)
