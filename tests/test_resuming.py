import pytest

from reid_zoo.errors import ReidError
from reid_zoo.resuming import claim_folder


def test_a_folder_belongs_to_a_job_once_that_has_left_something_there(tmp_path):
    claim_folder(tmp_path, {"seed": 0, "size": (2, 1)})
    claim_folder(tmp_path, {"seed": 1, "size": (2, 1)})
    (tmp_path / "checkpoint").touch()
    claim_folder(tmp_path, {"seed": 1, "size": (2, 1)})
    with pytest.raises(ReidError, match="another seed"):
        claim_folder(tmp_path, {"seed": 0, "size": (2, 1)})
    (tmp_path / "inputs.json").write_text("{")
    with pytest.raises(ReidError, match="damaged"):
        claim_folder(tmp_path, {"seed": 1})
