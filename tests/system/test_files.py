import os
from pathlib import Path

import pytest

from rlkit.errors import FileError
from rlkit.system.files import atomic_path, claim_folder, lock_folder, write_atomically


def test_a_folder_appears_whole_and_without_what_a_killed_writer_left():
    Path(".partial/left").mkdir(parents=True)
    with atomic_path(Path("model"), Path(".partial")) as partial:
        partial.mkdir()
        (partial / "weights").touch()
        assert not Path("model").exists()
    assert os.listdir() == ["model"] and os.listdir("model") == ["weights"]


@pytest.mark.parametrize(("error", "raised"), [(OSError, FileError), (KeyboardInterrupt, KeyboardInterrupt)])
def test_a_failed_write_leaves_the_old_file_alone(error, raised):
    write_atomically(Path("file"), b"old")
    with pytest.raises(raised), atomic_path(Path("file")) as partial:
        partial.write_bytes(b"new")
        raise error
    assert os.listdir() == ["file"] and Path("file").read_bytes() == b"old"


def test_a_link_at_the_temporary_path_is_not_followed():
    Path("other/kept").mkdir(parents=True)
    Path(".file.partial").symlink_to("other")
    write_atomically(Path("file"), b"new")
    assert os.listdir("other") == ["kept"] and Path("file").read_bytes() == b"new"


def test_a_folder_is_claimed_only_if_it_is_empty_or_has_the_marker():
    folder = Path("a/b")
    claim_folder(folder, "marker", "a study")
    with lock_folder(folder):
        claim_folder(folder, "marker", "a study")
        with pytest.raises(FileError, match="busy"), lock_folder(folder, "It is busy."):
            pass
    (folder / "notes").touch()
    with pytest.raises(FileError, match="something other than a study"):
        claim_folder(folder, "marker", "a study")
    (folder / "marker").touch()
    claim_folder(folder, "marker", "a study")
