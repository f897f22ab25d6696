import html
import io
import json
import math
import re
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.text.text_plugin import text_array_to_html
from tensorboard.util.tensor_util import make_ndarray

from rlkit.errors import FileError, SettingError
from rlkit.summary import Writer


@pytest.fixture
def writer(tmp_path):
    with Writer(tmp_path / "runs" / "a", step=5) as writer:
        yield writer


def events(writer):
    return EventAccumulator(str(writer.folder)).Reload()


def scalars(writer, tag):
    return [(event.step, event.value) for event in events(writer).Scalars(tag)]


def histograms(writer):
    """{tag: (least, greatest, count)} of the latest histograms."""
    found = events(writer)
    latest = {tag: found.Histograms(tag)[-1].histogram_value for tag in found.Tags()["histograms"]}
    return {tag: (h.min, h.max, sum(h.bucket)) for tag, h in latest.items()}


def lines(writer):
    return (writer.folder / "metrics.jsonl").read_text().splitlines()


def picture(writer, tag):
    (event,) = events(writer).Images(tag)
    pixels = np.asarray(Image.open(io.BytesIO(event.encoded_image_string)))
    assert pixels.shape[:2] == (event.height, event.width)
    return pixels


def served(writer, tag, plugin):
    """The array that TensorBoard's server gives the plugin."""
    found = plugin_event_accumulator.EventAccumulator(str(writer.folder)).Reload()
    assert found.SummaryMetadata(tag).plugin_data.plugin_name == plugin
    return make_ndarray(found.Tensors(tag)[-1].tensor_proto)


def shown(writer, tag, markdown=True):
    page = text_array_to_html(served(writer, tag, "text"), markdown)
    inner = re.fullmatch("<pre><code>([^<]*)</code></pre>", page)
    assert inner, page
    return html.unescape(inner[1])


def test_scalars_go_to_both_files(writer):
    writer.scalars({"a": tf.constant(1.5), "b": math.inf}, row={"updates": np.int64(2), "seconds": math.nan})
    writer.scalar("a", keras.Variable(2.0), step=0)
    writer.step = keras.Variable(9, dtype="int32")
    writer.scalar("a", 3)
    assert lines(writer) == [
        '{"step": 5, "updates": 2, "seconds": null, "a": 1.5, "b": null}',
        '{"step": 0, "a": 2.0}',
        '{"step": 9, "a": 3.0}',
    ]
    assert scalars(writer, "a") == [(5, 1.5), (0, 2), (9, 3)]
    assert scalars(writer, "b") == [(5, math.inf)]
    assert events(writer).Tags()["scalars"] == ["a", "b"]


def test_losses(writer):
    first = writer.losses({"td": [1, 3], "l2": 4})
    assert first == pytest.approx({"loss/td": 2, "loss/td/average": 2, "loss/l2": 4, "loss/l2/average": 4})
    second = writer.losses({"td": [20, 21, 22]}, write=False)
    assert second == pytest.approx({"loss/td": 21, "loss/td/average": (0.9 * 2 + 21) / 1.9})
    assert histograms(writer) == {"loss/td/batch": (20, 22, 3)}
    writer.losses({"td": math.nan}, step=6)
    assert scalars(writer, "loss/td/average") == [(5, 2), (6, 12)]
    assert [json.loads(line)["loss/td"] for line in lines(writer)] == [2, None]


def test_a_second_writer_carries_on(writer):
    writer.losses({"td": 2, "broken": math.nan})
    state = json.loads(json.dumps(writer.get_state(), allow_nan=False))
    before = writer.sizes()
    writer.close()
    with Writer(writer.folder, step=6) as resumed:
        resumed.set_state(state)
        resumed.losses({"td": 21})
        after = resumed.sizes()
    assert scalars(writer, "loss/td/average") == [(5, 2), (6, 12)]
    assert after == {path.name: path.stat().st_size for path in writer.folder.iterdir()}
    (new,) = after.keys() - before.keys()
    assert re.fullmatch(r"events\.out\.tfevents\.\d+\.[0-9a-f]+", new)
    assert (writer.folder / "metrics.jsonl").read_text()[: before["metrics.jsonl"]] == lines(writer)[0] + "\n"


def test_a_torn_line_does_not_spoil_the_next(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"ste')
    with Writer(tmp_path) as writer:
        writer.scalar("a", 1)
    assert lines(writer) == ['{"ste', '{"step": 0, "a": 1.0}']


def test_histograms(writer):
    writer.histogram("same", [2, 2, 2])
    writer.histogram("none", [])
    writer.histograms("gradients", {"q/kernel": tf.constant([[-1, 0], [3, math.nan]], tf.bfloat16)})
    assert histograms(writer) == {"same": (2, 2, 3), "none": (0, 0, 0), "gradients/q/kernel": (-1, 3, 3)}
    assert served(writer, "same", "histograms").tolist() == [[2, 2, 3]]


def test_weights_by_scope(writer):
    dense = keras.layers.Dense(3, kernel_initializer="ones", name="head")
    model = keras.Sequential([keras.Input((2,)), dense], name="net")
    writer.weights(model, re.compile("kernel"))
    ((tag, kernel),) = histograms(writer).items()
    assert re.fullmatch("weights/(net/)?head/kernel", tag)
    assert kernel == (1, 1, 6)
    writer.weights(model)
    assert histograms(writer) == {tag: kernel, tag.replace("kernel", "bias"): (0, 0, 3)}


def test_activations(writer):
    layers = {"fc": ([[-2, -1], [0, 3]], [[0, 0], [0, 3]])}
    assert writer.activations(layers, write=False) == {"sparsity/fc": 0.75}
    assert histograms(writer) == {"activations/fc/before": (-2, 3, 4), "activations/fc/after": (0, 3, 4)}
    writer.activations(layers, step=7)
    assert scalars(writer, "sparsity/fc") == [(7, 0.75)]


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_uint8_images_are_kept_exactly(writer, channels):
    pixels = np.arange(6 * channels, dtype=np.uint8).reshape(2, 3, channels)
    writer.image("i", pixels)
    np.testing.assert_array_equal(picture(writer, "i"), pixels)


@pytest.mark.parametrize("shape", [(1, 6), (1, 6, 1)])
def test_float_images_are_scaled_and_clipped(writer, shape):
    writer.image("i", np.reshape([0, 0.2, 1, -1, 2, math.nan], shape))
    assert picture(writer, "i").tolist() == [[0, 51, 255, 0, 255, 0]]


def test_feature_maps_are_tiled_scaled_and_enlarged(writer):
    writer.feature_maps("f", np.dstack([[[0, 1], [2, 5]], [[7, 7], [7, 7]], [[-100, math.nan], [400, 0]]]))
    expected = np.full((97, 97), 128)
    expected[:48, :48] = np.kron([[0, 51], [102, 255]], np.ones((24, 24)))
    expected[:48, 49:] = 0
    expected[49:, :48] = np.kron([[0, 0], [255, 51]], np.ones((24, 24)))
    np.testing.assert_array_equal(picture(writer, "f"), expected)


@pytest.mark.parametrize("markdown", [True, False])
def test_text_is_shown_literally(writer, markdown):
    text = "# a *b* __c__ &amp; é\n\n</code></pre><b>d</b>\n```\ne\n```\n~~~\nf\n~~~\n\n    [g](h) \\*"
    writer.text("note", text)
    assert shown(writer, "note", markdown) == text


def test_settings(writer):
    writer.settings({"lr": 0.001, "freeze": ("**/torso/**",), "recipe": None})
    assert shown(writer, "train/settings") == 'lr = 0.001\nfreeze = ["**/torso/**"]\nrecipe = null'


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.scalars({"ok": 1, "a": [1, 2]}), "Take its mean"),
        (lambda w: w.scalar("a", "1"), "real numbers"),
        (lambda w: w.scalar("a", None), "real numbers"),
        (lambda w: w.scalar("", 1), "non-empty string"),
        (lambda w: w.scalar("step", 1), "twice"),
        (lambda w: w.scalars({"a": 1}, row={"a": 2}), "twice"),
        (lambda w: w.scalar("a", 1, step=1.5), "one integer"),
        (lambda w: w.losses({"ok": [1, 2], "a": [[1], [2, 3]]}), "rectangular"),
        (lambda w: w.activations({"a": np.ones((2, 3))}), "before, after"),
        (lambda w: w.image("a", np.ones((1, 4, 4, 3))), "one non-empty image"),
        (lambda w: w.image("a", [[256]]), "0 to 255"),
        (lambda w: w.feature_maps("a", np.ones((1, 4, 4, 8))), "pick one example"),
        (lambda w: w.text("a", b"bytes"), "Pass a string"),
        (lambda w: w.set_state({"averages": {"a": {}}}), "get_state"),
        (lambda w: tf.function(lambda x: w.scalar("a", x), autograph=False)(tf.ones(())), "RunningMean"),
    ],
)
def test_bad_input_names_the_remedy_and_changes_nothing(writer, call, message):
    before = writer.sizes(), writer.get_state()
    with pytest.raises(SettingError, match=message):
        call(writer)
    assert (writer.sizes(), writer.get_state()) == before


def test_a_closed_writer_refuses_to_write(writer):
    writer.close()
    with pytest.raises(FileError, match="closed"):
        writer.scalar("a", 1)


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(FileError, match="writable"):
        Writer(tmp_path / "taken")


def test_tensorflow_stays_unloaded(tmp_path):
    script = """
import sys
from rlkit.summary import MovingAverage, Writer

MovingAverage().update(1)
with Writer(sys.argv[1]) as writer:
    writer.losses({"a": [1, 2]})
    writer.activations({"a": ([-1], [0])})
    writer.feature_maps("maps", [[[1, 2]]])
    writer.embedding("e", [[1, 2]], ["label"])
    writer.settings({"lr": 1})
    writer.sizes()
print(sorted({"tensorflow", "keras"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[]\n", "")
