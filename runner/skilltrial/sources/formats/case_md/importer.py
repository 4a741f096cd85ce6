"""Turn a `case.md` and the files beside it into a case."""

import posixpath

from attrs import evolve

from skilltrial.case import Case, Environment, Grading, Script, Task, UserSpec
from skilltrial.errors import UserError
from skilltrial.sources.files import trees
from skilltrial.sources.formats.case_md import sections
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.formats.workspace import shared_environment
from skilltrial.sources.parsing import frontmatter, text
from skilltrial.sources.relpaths import join, parent
from skilltrial.tree import Tree

PARTS = ("case.md", "fixture", "verifier", "Dockerfile", "setup.sh")
_SCRIPTS = ("verify.sh", "solve.sh")


def companions(reader: CaseReader, file: str) -> tuple[str, ...]:
    """Return the other skills that the case's front matter names."""
    return sections.parse_front_matter(frontmatter.split(reader.text(file)), file).skills


def refs(reader: CaseReader, file: str) -> list[str]:
    """Return the ref that the case's front matter names under `repository`, if it names one."""
    ref = sections.parse_front_matter(frontmatter.split(reader.text(file)), file).repository
    return [ref] if isinstance(ref, str) else []


def inputs(reader: CaseReader, file: str) -> list[str]:
    """Return the paths of the shared Dockerfile and set-up script that the case may use."""
    return shared_environment.inputs(reader, parent(parent(file)))


def read(reader: CaseReader, file: str) -> list[Case]:
    """Read a `case.md`, with the fixture, verifier, Dockerfile and set-up script beside it."""
    folder = parent(file)
    parsed = sections.parse(reader.text(file), file)
    fixture, verifier, dockerfile, setup = (reader.child(folder, name) for name in PARTS[1:])
    notes = _check_unused_files(reader, folder, has_dockerfile=dockerfile is not None)
    environment = Environment(
        image=parsed.settings.image,
        hosts=parsed.settings.network,
        variables=parsed.settings.env,
        repository=parsed.settings.repository,
    )
    if dockerfile:
        if environment.image:
            raise UserError(
                f"{file}: the case names an image and also has a Dockerfile; keep only one of them"
            )
        if setup and shared_environment.is_used_by_dockerfile(setup, reader.text(dockerfile)):
            setup = None
        hidden = [reader.real_path(path) for path in (file, verifier, dockerfile, setup) if path]
        context = reader.tree(folder, without=hidden) | Tree.of({"Dockerfile": reader.text(dockerfile)})
        environment = evolve(environment, build=context)
    if fixture and ".git" in reader.disk.names(reader.real_path(fixture)):
        notes.append(f"{fixture}/.git is left out, since its history could hold the answer")
    fixture_files = reader.tree(fixture) if fixture else Tree()
    if fixture and (empty_folders := _empty_folders(reader, reader.real_path(fixture))):
        more = f" and {len(empty_folders) - 1} more" if len(empty_folders) > 1 else ""
        notes.append(
            f"empty folders are left out of the fixture, as they are in git: {empty_folders[0]}{more}; "
            "add a .gitkeep file to keep one"
        )
    task = Task(
        parsed.turns,
        fixture_files,
        environment,
        tuple(reader.load_companion(query, file) for query in parsed.settings.skills),
        parsed.settings.timeout,
        setup=shared_environment.setup_script(reader, setup) if setup else None,
        servers=parsed.settings.mcp,
        arguments=parsed.settings.arguments,
    )
    grading = Grading(parsed.rubric, parsed.expected, hard_assertion=parsed.hard_assertion)
    if verifier:
        if fixture and reader.real_path(fixture) == reader.real_path(verifier):
            raise UserError(
                f"{fixture}: this is the same folder as the verifier, which the agent must not see; "
                "use two separate folders"
            )
        grading = _add_verifier_scripts(reader, verifier, grading)
    if not grading.rubric and not grading.verifier:
        raise UserError(
            f'{file}: the case has nothing to grade it; add a "## Rubric" section or verifier/verify.sh'
        )
    user = UserSpec(parsed.user) if parsed.user else None
    if user and parsed.settings.user_turns:
        user = evolve(user, turns=parsed.settings.user_turns)
    case = Case(posixpath.basename(folder), file, task, grading, (*notes, *parsed.notes), user=user)
    return [evolve(case, provenance=parsed.settings.provenance)]


def _empty_folders(reader: CaseReader, fixture: str) -> list[str]:
    """Return the empty folders inside a fixture, at any depth."""
    empty, pending = [], [fixture]
    while pending:
        folder = pending.pop()
        paths = [join(folder, name) for name in reader.names(folder)]
        pending += [path for path in paths if not reader.disk.file_info(path) and reader.is_folder(path)]
        if not paths and folder != fixture:
            empty.append(folder)
    return sorted(empty)


def _add_verifier_scripts(reader: CaseReader, folder: str, grading: Grading) -> Grading:
    """Return the grading with the `verify.sh` and `solve.sh` of the verifier folder added."""
    tree = trees.with_unix_scripts(reader.tree(folder, for_agent=False))
    verify, solve = (reader.child(folder, name) for name in _SCRIPTS)
    for path in filter(None, (verify, solve)):
        if not reader.disk.file_info(reader.real_path(path)):
            raise UserError(f"{path}: this is not a file; replace it with the script")
    if verify is None:
        other_files = [
            name for name in reader.names(folder) if join(folder, name) != solve and name[0] != "."
        ]
        if misspelled := text.closest_match("verify.sh", other_files):
            raise UserError(f"{join(folder, misspelled)}: this file is never run; did you mean verify.sh?")
        if other_files and not grading.hard_assertion and not solve:
            raise UserError(f"{folder}: the folder has no verify.sh; add it, or remove the folder")
    return evolve(
        grading,
        verifier=Script(tree, posixpath.basename(verify)) if verify else None,
        solution=Script(tree, posixpath.basename(solve)) if solve else None,
        assertion_files=Tree() if verify else tree,
    )


def _check_unused_files(reader: CaseReader, folder: str, *, has_dockerfile: bool) -> list[str]:
    """Return a warning about the files beside `case.md` that the case does not use.

    A misplaced script or a misspelled part of a case raises `UserError`, because it would waste a run.
    """
    present = {name.lower(): name for name in reader.names(folder)}
    missing = [part for part in PARTS[1:] if part.lower() not in present]
    unused = []
    for lower_name, name in present.items():
        if (
            lower_name in map(str.lower, PARTS)
            or lower_name.startswith((".", "readme", "notes"))
            or lower_name.endswith("~")
        ):
            continue
        if lower_name in _SCRIPTS:
            raise UserError(f"{join(folder, name)}: this file is never run from here; move it into verifier/")
        if intended := text.closest_match(name, missing, 0.8):
            raise UserError(f"{join(folder, name)}: this is not part of a case; did you mean {intended}?")
        unused.append(name)
    if has_dockerfile or not unused:
        return []
    return [f"these files are not given to the agent, because they are outside fixture/: {', '.join(unused)}"]
