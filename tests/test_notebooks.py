import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from searchable import SMALL_PDH, small_dfbp

EXAMPLES = Path(__file__).parents[1] / "examples"
NOTEBOOKS = sorted(path.name for path in EXAMPLES.glob("*.ipynb"))

# The zoo's models would train for minutes here, so small ones stand in for them.
SMALL = "MODEL, DFBP, PDH, EPOCHS, TRIALS, MINUTES = 'tiny', 'small', 'pdh.json', 10, 8, 0.01"


def test_the_notebooks_are_committed_without_outputs():
    assert len(NOTEBOOKS) == 5
    for name in NOTEBOOKS:
        cells = nbformat.read(EXAMPLES / name, 4).cells
        assert cells[0].source.startswith("FOLDER = None")
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_with_no_data_and_shows_pictures(name, tiny_model, tmp_path, monkeypatch):
    if name in ("2_new_cameras.ipynb", "3_tuning.ipynb"):  # spares converting each new model
        monkeypatch.setenv("REID_ZOO_ENGINE", "keras")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    shutil.copy(EXAMPLES / "pictures.py", tmp_path)
    tiny_model.save(tmp_path / "tiny")
    small_dfbp().save(tmp_path / "small")
    (tmp_path / "pdh.json").write_text(SMALL_PDH.to_json())
    notebook = nbformat.read(EXAMPLES / name, 4)
    notebook.cells.insert(1, nbformat.v4.new_code_cell(SMALL))

    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
