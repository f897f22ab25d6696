"""The summary writer."""

from __future__ import annotations

import html
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rlkit.errors import SettingError
from rlkit.scopes import Scope, scope_vars
from rlkit.summary.averages import MovingAverage
from rlkit.summary.files import LogFiles
from rlkit.summary.histograms import histogram_proto
from rlkit.summary.images import image_proto, tile_channels
from rlkit.summary.inputs import as_array, as_number, as_step, as_tag
from rlkit.summary.projector import write_embedding
from rlkit.summary.protos import DT_STRING, Summary


class Writer:
    """A writer sends summaries to a new TensorBoard event file, and scalars to `metrics.jsonl` too.

    Values may be numbers, arrays, eager tensors or variables. Each is written at the attribute `step`, unless the
    call gives a step of its own. Close the writer at the end, or use it in a `with` block.

    Args:
        folder: The folder to write to. It is made if necessary, and logs that it holds already are added to.
        step: The first value of the attribute `step`.
        tensorboard: Whether to write an event file.
        purge_step: For a run that resumes from a checkpoint, the first step that will be logged again. A running
            TensorBoard then discards what it has read from that step on.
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

    def scalar(self, tag: str, value: ArrayLike, step: int | None = None) -> None:
        """Writes one number.

        Args:
            tag: The summary's name, such as `train/return`.
            value: A number, or an array with one element.
            step: The step to write at. The default is the writer's `step`.
        """
        self.scalars({as_tag(tag): value}, step)

    def scalars(
        self, values: Mapping[str, ArrayLike], step: int | None = None, *, row: Mapping[str, ArrayLike] | None = None
    ) -> None:
        """Writes several numbers as one event and one JSON line, in which a non-finite number is null.

        Args:
            values: The numbers, by tag.
            step: The step to write at. The default is the writer's `step`.
            row: Further numbers for the JSON line alone. They stand between its "step" and `values`.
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

    def losses(
        self, values: Mapping[str, ArrayLike], step: int | None = None, *, write: bool = True
    ) -> dict[str, float]:
        """Writes each loss's mean as `loss/NAME`, and the moving average of that as `loss/NAME/average`.

        Args:
            values: The losses by name, of any shape. One with several elements also gets the histogram
                `loss/NAME/batch`.
            step: The step to write at. The default is the writer's `step`.
            write: Whether to write the scalars. The histograms are written either way.

        Returns:
            The scalars, by tag.
        """
        arrays = {as_tag(name): as_array(value, name) for name, value in values.items()}
        self.histograms("loss", {f"{name}/batch": x for name, x in arrays.items() if x.size > 1}, step)
        numbers = {}
        for name, array in arrays.items():
            mean = _mean(array)
            numbers[f"loss/{name}"] = mean
            numbers[f"loss/{name}/average"] = self._averages[name].update(mean)
        if write and numbers:
            self.scalars(numbers, step)
        return numbers

    def histogram(self, tag: str, values: ArrayLike, step: int | None = None) -> None:
        """Writes a histogram.

        Args:
            tag: The summary's name.
            values: An array of any shape. Its non-finite elements are left out.
            step: The step to write at. The default is the writer's `step`.
        """
        self._files.event(self._step(step), [_histogram(as_tag(tag), values)])

    def histograms(self, family: str, values: Mapping[str, ArrayLike], step: int | None = None) -> None:
        """Writes several histograms, each as `FAMILY/NAME`.

        Args:
            family: The first part of every tag, such as `gradients`.
            values: Arrays of any shape, by name.
            step: The step to write at. The default is the writer's `step`.
        """
        family = as_tag(family)
        self._files.event(self._step(step), [_histogram(f"{family}/{path}", x) for path, x in values.items()])

    def weights(self, model: Any, scope: Scope = None, step: int | None = None) -> None:
        """Writes a histogram `weights/PATH` of each variable in a scope.

        Args:
            model: An agent, a Keras model, or a dict from paths to variables.
            scope: Which variables to write, as for `rlkit.scope_vars`. The default is all.
            step: The step to write at. The default is the writer's `step`.
        """
        self.histograms("weights", scope_vars(model, scope), step)

    def activations(
        self, layers: Mapping[str, tuple[ArrayLike, ArrayLike]], step: int | None = None, *, write: bool = True
    ) -> dict[str, float]:
        """Writes the histograms `activations/NAME/before` and `activations/NAME/after`, and `sparsity/NAME`.

        The sparsity is the fraction of zeros after the activation function.

        Args:
            layers: For each layer's name, its outputs `(before, after)` the activation function, of any shape.
            step: The step to write at. The default is the writer's `step`.
            write: Whether to write the sparsities. The histograms are written either way.

        Returns:
            The sparsities, by tag.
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

    def image(self, tag: str, array: ArrayLike, step: int | None = None) -> None:
        """Writes an image.

        Args:
            tag: The summary's name.
            array: [H, W], or [H, W, C] with 1 to 4 channels. It holds integers from 0 to 255, or floats from 0 to 1.
            step: The step to write at. The default is the writer's `step`.
        """
        image = image_proto(as_array(array, as_tag(tag)), tag)
        self._files.event(self._step(step), [Summary.Value(tag=tag, image=image)])

    def feature_maps(self, tag: str, array: ArrayLike, step: int | None = None) -> None:
        """Writes feature maps as one image, with a tile for each channel.

        Args:
            tag: The summary's name.
            array: [H, W, C], for one example. Each channel is scaled to its own range, and small maps are enlarged.
            step: The step to write at. The default is the writer's `step`.
        """
        self.image(tag, tile_channels(as_array(array, tag), tag), step)

    def embedding(
        self, name: str, matrix: ArrayLike, labels: Iterable[object] | None = None, step: int | None = None
    ) -> None:
        """Writes vectors for TensorBoard's embedding projector.

        Args:
            name: The embedding's name. Writing a name again replaces it.
            matrix: [N, D], with a finite vector in each row.
            labels: N labels, one for each row.
            step: Has no effect, since the projector has no steps.
        """
        with self._files.writing():
            write_embedding(self._absolute, as_tag(name), as_array(matrix, name), labels)

    def text(self, tag: str, text: str, step: int | None = None) -> None:
        """Writes text.

        Args:
            tag: The summary's name.
            text: The text. TensorBoard shows it as it is, and interprets neither Markdown nor HTML.
            step: The step to write at. The default is the writer's `step`.
        """
        if not isinstance(text, str):
            raise SettingError(f"The text {tag!r} is of type {type(text).__name__}. Pass a string.")
        # Markdown leaves an HTML block alone, except for code fences, which it looks for first.
        escaped = html.escape(text, quote=False).replace("`", "&#96;").replace("~", "&#126;")
        value = Summary.Value(tag=as_tag(tag))
        value.metadata.plugin_data.plugin_name = "text"
        value.tensor.dtype = DT_STRING
        value.tensor.string_val.append(f"<pre><code>{escaped}</code></pre>".encode(errors="replace"))
        self._files.event(self._step(step), [value])

    def settings(self, mapping: Mapping[str, object], step: int | None = None) -> None:
        """Writes a run's settings as the text `train/settings`, one to a line.

        Args:
            mapping: The settings' values, by name.
            step: The step to write at. The default is the writer's `step`.
        """
        lines = (f"{key} = {json.dumps(x, ensure_ascii=False, default=str)}" for key, x in mapping.items())
        self.text("train/settings", "\n".join(lines), step)

    def get_state(self) -> dict[str, Any]:
        """Returns the losses' moving averages as JSON data. The step is not included."""
        return {"averages": {name: average.get_state() for name, average in self._averages.items()}}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restores the losses' moving averages.

        Args:
            state: What `get_state` returned.
        """
        averages: defaultdict[str, MovingAverage] = defaultdict(MovingAverage)
        try:
            for name, saved in state["averages"].items():
                averages[name].set_state(saved)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise SettingError("This is not a Writer's state. Pass what get_state() returned.") from error
        self._averages = averages

    def sizes(self) -> dict[str, int]:
        """Flushes, and returns the size in bytes of `metrics.jsonl` and of each event file in the folder, by name."""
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


def _histogram(tag: str, values: ArrayLike) -> Summary.Value:
    return Summary.Value(tag=tag, histo=histogram_proto(as_array(values, tag)))


def _mean(array: np.ndarray) -> float:
    with np.errstate(invalid="ignore", over="ignore"):
        return float(array.mean(dtype=np.float64)) if array.size else math.nan
