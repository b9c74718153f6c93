import errno
import os
import sys
from pathlib import Path

import pytest
from sites import start_python

import reid_zoo
from reid_zoo.files import staged, staged_private


def test_an_empty_mount_point_is_filled_not_replaced(tmp_path, tiny_model, monkeypatch):
    def refuse_crossing(source, target):
        if not all(mount in Path(path).parents for path in (source, target)):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target)

    mount, rename = tmp_path / "disk", os.rename
    (mount / "lost+found").mkdir(parents=True)
    monkeypatch.setattr(os, "rename", refuse_crossing)
    monkeypatch.setattr(os, "replace", refuse_crossing)
    tiny_model.save(mount)
    assert reid_zoo.load(mount).fingerprint == tiny_model.fingerprint
    assert {path.name for path in mount.iterdir()} == {"lost+found", *tiny_model.files()}
    with pytest.raises(reid_zoo.ReidError, match="already exists"):
        tiny_model.save(mount)


def test_a_failure_leaves_the_folder_empty(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged(tmp_path) as staging:
        staging.mkdir()
        (staging / "half").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_private_file_appears_whole_or_not_at_all(tmp_path, monkeypatch, unnamed_files):
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (target := tmp_path / "out.csv").write_text("old")
    with staged_private(target) as staging:
        staging.write_text("new")
    with pytest.raises(KeyboardInterrupt), staged_private(target) as staging:
        staging.write_text("half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "new")
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_killed_writer_leaves_no_personal_data(tmp_path):
    script = """
import signal, sys
from reid_zoo.files import staged_private
with staged_private(sys.argv[1]) as path:
    print(path.write_text("ann"), flush=True)
    signal.pause()
"""
    with start_python(script, tmp_path / "out.csv") as writer:
        assert writer.stdout.readline() == "3\n"
        writer.kill()
    assert not list(tmp_path.iterdir())
