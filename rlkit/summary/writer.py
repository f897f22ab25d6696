"""The summary writer."""

from __future__ import annotations

import html
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING

from rlkit.errors import SettingError
from rlkit.scopes import scope_vars
from rlkit.summary.averages import MovingAverage
from rlkit.summary.files import LogFiles
from rlkit.summary.histograms import histogram_proto
from rlkit.summary.images import image_proto, tile_channels
from rlkit.summary.inputs import as_array, as_number, as_step, as_tag
from rlkit.summary.projector import write_embedding


class Writer:
    """Writes summaries to a new TensorBoard event file in `folder`, and scalars to `metrics.jsonl` too.

    Values may be numbers, arrays, eager tensors or variables. Each is written at the attribute `step`,
    unless the call gives a step of its own. With `tensorboard=False` there is no event file. A running
    TensorBoard discards what it has read from `purge_step` on, which is for a run that resumes from a checkpoint.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, step: int = 0, tensorboard: bool = True, purge_step: int | None = None
    ) -> None:
        self.folder = Path(folder)
        self._absolute = self.folder.absolute()  # the working directory may change
        self.step = as_step(step)
        self._averages: defaultdict[str, MovingAverage] = defaultdict(MovingAverage)
        self._files = LogFiles(self._absolute, tensorboard)
        if purge_step is not None:
            self._files.session_start(as_step(purge_step))

    def scalar(self, tag: str, value: Any, step: int | None = None) -> None:
        """Writes one number."""
        self.scalars({as_tag(tag): value}, step)

    def scalars(
        self, values: Mapping[str, Any], step: int | None = None, *, row: Mapping[str, Any] | None = None
    ) -> None:
        """Writes one event, and one JSON line of "step", the items of `row`, then `values`.

        `row` goes to the JSON line only. A non-finite number is null there.
        """
        step = self._step(step)
        numbers = {as_tag(tag): as_number(value, tag) for tag, value in values.items()}
        line: dict[str, float] = {"step": step}
        for key, value in [*(row or {}).items(), *numbers.items()]:
            if as_tag(key) in line:
                raise SettingError(f"{key!r} would appear twice in a line of metrics.jsonl. Rename it.")
            line[key] = int(value) if isinstance(value, int | np.integer) else as_number(value, key)
        self._files.event(step, [Summary.Value(tag=tag, simple_value=x) for tag, x in numbers.items()])
        self._files.line(line)

    def losses(self, values: Mapping[str, Any], step: int | None = None, *, write: bool = True) -> dict[str, float]:
        """Writes and returns each loss's mean, `loss/NAME`, and moving average, `loss/NAME/average`.

        A loss of several elements also gets the histogram `loss/NAME/batch`. With `write=False` the
        scalars are only returned; the histograms are still written.
        """
        arrays = {as_tag(name): as_array(value, name) for name, value in values.items()}
        self.histograms("loss", {f"{name}/batch": x for name, x in arrays.items() if x.size > 1}, step)
        numbers = {}
        for name, array in arrays.items():
            numbers[f"loss/{name}"] = mean = _mean(array)
            numbers[f"loss/{name}/average"] = self._averages[name].update(mean)
        if write and numbers:
            self.scalars(numbers, step)
        return numbers

    def histogram(self, tag: str, values: Any, step: int | None = None) -> None:
        """Writes a histogram of the finite elements of `values`."""
        self._files.event(self._step(step), [_histogram(as_tag(tag), values)])

    def histograms(self, family: str, values: Mapping[str, Any], step: int | None = None) -> None:
        """Writes a histogram `family/path` for each path of `values`."""
        family = as_tag(family)
        self._files.event(self._step(step), [_histogram(f"{family}/{path}", x) for path, x in values.items()])

    def weights(self, model: Any, scope: str | re.Pattern[str] | None = None, step: int | None = None) -> None:
        """Writes a histogram `weights/PATH` for each variable in `scope` of an agent or a Keras model."""
        self.histograms("weights", scope_vars(model, scope), step)

    def activations(
        self, layers: Mapping[str, tuple[Any, Any]], step: int | None = None, *, write: bool = True
    ) -> dict[str, float]:
        """Summarises each layer's outputs, given as `(before, after)` its activation function.

        Writes the histograms `activations/NAME/before` and `activations/NAME/after`. Writes and returns
        `sparsity/NAME`, the fraction of zeros after; with `write=False` it is only returned.
        """
        arrays, sparsity = {}, {}
        for name, pair in layers.items():
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise SettingError(f"The activations of {name!r} are not a pair. Pass (before, after).")
            before, after = (as_array(values, name) for values in pair)
            arrays[f"{name}/before"], arrays[f"{name}/after"] = before, after
            sparsity[f"sparsity/{name}"] = _mean(after == 0)
        self.histograms("activations", arrays, step)
        if write and sparsity:
            self.scalars(sparsity, step)
        return sparsity

    def image(self, tag: str, array: Any, step: int | None = None) -> None:
        """Writes `[H, W]` or `[H, W, C]` with 1 to 4 channels: uint8, or floats from 0 to 1."""
        image = image_proto(as_array(array, as_tag(tag)), tag)
        self._files.event(self._step(step), [Summary.Value(tag=tag, image=image)])

    def feature_maps(self, tag: str, array: Any, step: int | None = None) -> None:
        """Writes the channels of `[H, W, C]` tiled, each scaled to its own range, small ones enlarged."""
        self.image(tag, tile_channels(as_array(array, tag), tag), step)

    def embedding(self, name: str, matrix: Any, labels: Iterable[Any] | None = None, step: int | None = None) -> None:
        """Writes `[N, D]`, with a label per row, for TensorBoard's projector.

        The projector has no steps, so `step` has no effect and writing a name again replaces it.
        """
        with self._files.writing():
            write_embedding(self._absolute, as_tag(name), as_array(matrix, name), labels)

    def text(self, tag: str, text: str, step: int | None = None) -> None:
        """Writes text that TensorBoard shows as it is, interpreting neither Markdown nor HTML."""
        if not isinstance(text, str):
            raise SettingError(f"The text {tag!r} is of type {type(text).__name__}. Pass a string.")
        # Markdown leaves an HTML block alone, except for code fences, which it looks for first.
        escaped = html.escape(text, quote=False).replace("`", "&#96;").replace("~", "&#126;")
        value = Summary.Value(tag=as_tag(tag))
        value.metadata.plugin_data.plugin_name = "text"
        value.tensor.dtype = DT_STRING
        value.tensor.string_val.append(f"<pre><code>{escaped}</code></pre>".encode(errors="replace"))
        self._files.event(self._step(step), [value])

    def settings(self, mapping: Mapping[str, Any], step: int | None = None) -> None:
        """Writes the run's settings, one to a line, as the text `train/settings`."""
        lines = (f"{key} = {json.dumps(x, ensure_ascii=False, default=str)}" for key, x in mapping.items())
        self.text("train/settings", "\n".join(lines), step)

    def get_state(self) -> dict[str, Any]:
        """The losses' moving averages, as plain JSON data. The step is the caller's to keep."""
        return {"averages": {name: average.get_state() for name, average in self._averages.items()}}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restores the moving averages from what `get_state` returned."""
        averages: defaultdict[str, MovingAverage] = defaultdict(MovingAverage)
        try:
            for name, saved in state["averages"].items():
                averages[name].set_state(saved)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise SettingError("This is not a Writer's state. Pass what get_state() returned.") from error
        self._averages = averages

    def sizes(self) -> dict[str, int]:
        """Flushes, then gives the bytes in `metrics.jsonl` and in each event file of the folder, by name."""
        return self._files.sizes()

    def flush(self) -> None:
        """Syncs events and metrics to the disk. Readers see each summary as soon as it is written anyway."""
        self._files.flush()

    def close(self) -> None:
        """Flushes and closes the files. Closing again does nothing."""
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _step(self, step: int | None) -> int:
        return as_step(self.step if step is None else step)


def _histogram(tag: str, values: Any) -> Summary.Value:
    return Summary.Value(tag=tag, histo=histogram_proto(as_array(values, tag)))


def _mean(array: np.ndarray) -> float:
    with np.errstate(invalid="ignore", over="ignore"):
        return float(array.mean(dtype=np.float64)) if array.size else math.nan
