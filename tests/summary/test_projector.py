import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorboard.plugins.projector import ProjectorConfig

from rlkit.errors import FileError, SettingError
from rlkit.summary import Writer


def read(folder):
    config = text_format.Parse((folder / "projector_config.pbtxt").read_text("utf-8"), ProjectorConfig())
    found = []
    for entry in config.embeddings:
        matrix = np.loadtxt(folder / entry.tensor_path, np.float32, delimiter="\t", ndmin=2)
        assert list(matrix.shape) == list(entry.tensor_shape)
        labels = (folder / entry.metadata_path).read_text("utf-8") if entry.metadata_path else None
        found.append((entry.tensor_name, matrix.tolist(), labels))
    return found


def test_names_coexist_across_writers_and_are_replaced(tmp_path):
    with Writer(tmp_path) as first, Writer(tmp_path) as second:
        first.embedding("a/b", [[1, 2]], ["old"])
        second.embedding("a_b", [[3], [1 / 3]], tf.constant(["x", "é"]))
        first.embedding("a/b", [[5, 6, 7]])
    assert read(tmp_path) == [("a/b", [[5, 6, 7]], None), ("a_b", [[3], [np.float32(1 / 3)]], "x\né\n")]
    assert len(list((tmp_path / "embeddings").iterdir())) == 3


def test_awkward_names_and_labels(tmp_path):
    name = '../../"up"\n'
    with Writer(tmp_path / "run") as writer:
        writer.embedding(name, np.ones((4, 1)), ["a\tb", "c\r\nd", "", np.int64(7)])
    assert read(tmp_path / "run") == [(name, [[1]] * 4, "a b\nc d\n(blank)\n7\n")]
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("matrix", "labels", "message"),
    [([1, 2], None, r"\[N, D\]"), ([[np.nan]], None, "non-finite"), ([[1], [2]], ["a"], "label per row")],
)
def test_bad_input_leaves_the_old_embedding(tmp_path, matrix, labels, message):
    with Writer(tmp_path) as writer:
        writer.embedding("e", [[9]], ["kept"])
        with pytest.raises(SettingError, match=message):
            writer.embedding("e", matrix, labels)
    assert read(tmp_path) == [("e", [[9]], "kept\n")]


def test_a_broken_config_is_reported(tmp_path):
    (tmp_path / "projector_config.pbtxt").write_text("embeddings {")
    with Writer(tmp_path) as writer, pytest.raises(FileError, match="Repair or delete"):
        writer.embedding("e", [[1]])
