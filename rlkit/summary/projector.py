"""The files that TensorBoard's embedding projector reads."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from tensorboard.plugins.projector import ProjectorConfig

from rlkit.errors import FileError, SettingError
from rlkit.system.files import write_atomically


def write_embedding(folder: Path, name: str, matrix: np.ndarray, labels: Iterable[object] | None) -> None:
    """Adds an embedding to the projector's files, in place of any of the same name.

    Args:
        folder: The log folder.
        name: The embedding's name.
        matrix: The vectors, [N, D].
        labels: N labels, or None.
    """
    if matrix.ndim != 2 or not matrix.size:
        raise SettingError(f"The embedding {name!r} has shape {matrix.shape}. Pass a non-empty [N, D] matrix.")
    matrix = matrix.astype(np.float32)
    if not np.isfinite(matrix).all():
        raise SettingError(f"The embedding {name!r} has non-finite values. Leave those rows out.")
    lines = None if labels is None else [_label_line(label) for label in labels]
    if lines is not None and len(lines) != len(matrix):
        raise SettingError(
            f"The embedding {name!r} has {len(matrix)} rows and {len(lines)} labels. Pass a label per row."
        )

    config_path = folder / "projector_config.pbtxt"
    config = _read_config(config_path)
    entry = next((e for e in config.embeddings if e.tensor_name == name), None) or config.embeddings.add()
    entry.Clear()
    entry.tensor_name = name
    entry.tensor_shape.extend(matrix.shape)

    # A digest is a valid and distinct file name on every system, whatever the name holds.
    stem = f"embeddings/{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    labels_path = f"{stem}.labels.tsv"
    entry.tensor_path = f"{stem}.tsv"
    (folder / "embeddings").mkdir(exist_ok=True)
    _replace(folder / entry.tensor_path, ("\t".join(map(str, row)) for row in matrix))
    if lines is not None:
        entry.metadata_path = labels_path
        _replace(folder / labels_path, lines)
    _replace(config_path, [text_format.MessageToString(config)])
    if lines is None:
        (folder / labels_path).unlink(missing_ok=True)


def _label_line(label: object) -> str:
    """Returns the label as one line with no tab. The projector would skip a blank line, and shift the other labels."""
    if hasattr(label, "numpy"):
        label = label.numpy()
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return " ".join(text.split()) or "(blank)"


def _read_config(path: Path) -> ProjectorConfig:
    try:
        return text_format.Parse(path.read_text(encoding="utf-8"), ProjectorConfig())
    except FileNotFoundError:
        return ProjectorConfig()
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise FileError(f"{path} is not a projector config ({error}). Repair or delete it.") from error


def _replace(path: Path, lines: Iterable[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode(errors="replace"))
