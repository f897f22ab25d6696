"""Executes the notebook in examples/ in a real kernel."""

import base64
import io
import re
from pathlib import Path

import av
import nbclient
import nbformat


def test_the_notebook_goes_from_training_to_a_figure_and_a_video(monkeypatch):
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(Path.cwd()))
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/compare.ipynb", 4)
    nbclient.execute(notebook, timeout=None, startup_timeout=600)
    shown = [output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    pages = [data.get("text/html", "") for data in shown]
    assert sum('<progress value="1">' in page for page in pages) == 6  # each updated in place
    (picture,) = [base64.b64decode(data["image/png"]) for data in shown if "image/png" in data]
    assert Path("figure.png").write_bytes(picture) > 10_000 and len(list(Path().glob("*/curves.pdf"))) == 1
    (video,) = re.findall(r"data:video/mp4;base64,([^\"]+)", "".join(pages))
    with av.open(io.BytesIO(base64.b64decode(video))) as file:
        frames = list(file.decode(video=0))
    frames[-1].to_image().save("frame.png")
    assert len(frames) > 20
