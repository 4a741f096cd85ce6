"""Moving a folder file by file, as the supervisor does for a folder of the image."""

import pytest

from skilltrial.sandboxes.supervisor.renames import move_folder


def listing(folder):
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_text())
        for path in (folder, *folder.rglob("*"))
    }


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    (folder / "deep/empty").mkdir(parents=True)
    (folder / "deep/a.txt").write_text("a")
    (folder / "link").symlink_to("deep")
    (folder / "deep").chmod(0o700)
    return folder


def test_a_moved_folder_keeps_its_files_links_and_modes(source, tmp_path):
    before = listing(source)
    move_folder(str(source), str(tmp_path / "target"), lambda path: True)
    assert [path.name for path in tmp_path.iterdir()] == ["target"]
    assert listing(tmp_path / "target") == before


def test_a_move_that_fails_leaves_the_folder_as_it_was(source, tmp_path):
    before = listing(source)
    (tmp_path / "target/taken").mkdir(parents=True)
    with pytest.raises(OSError, match="not empty"):
        move_folder(str(source), str(tmp_path / "target"), lambda path: True)
    assert {path.name for path in tmp_path.iterdir()} == {"source", "target"}
    assert listing(source) == before
