from pathlib import Path

from rlkit.summary import flatten_tags


def test_each_flattened_tag_can_be_a_file():
    line = {"step": 1, "loss/td": 2, "loss/td/average": 3, "loss/actor/total/average": 4, "train/info/x[0]": 5}
    for tag, value in flatten_tags(line).items():
        Path(tag).parent.mkdir(exist_ok=True)
        Path(tag).write_text(str(value))
    assert {path.as_posix(): int(path.read_text()) for path in Path().rglob("*") if path.is_file()} == {
        "step": 1, "loss/td": 2, "loss/td.average": 3, "loss/actor.total.average": 4, "train/info.x_0_": 5
    }  # fmt: skip
