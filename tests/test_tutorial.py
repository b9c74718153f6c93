import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reid_zoo import Gallery

TUTORIAL = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("curl"), reason="the tutorial calls the server with curl")
def test_the_tutorial_runs_as_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    draw, link, cut, index, search, serve, requests, cluster = re.findall(
        r"```(?:sh|python)\n(.*?)```", TUTORIAL, re.DOTALL
    )

    def run(commands):
        result = subprocess.run(["sh", "-ec", commands], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    run(draw)
    assert re.search(r"`(Linked .*?)`", TUTORIAL)[1] in run(link).stderr
    exec(cut, {})
    run(index)
    assert run(search).stdout.splitlines()[1].split()[1:3] == ["1", "0"]

    with subprocess.Popen([*shlex.split(serve), "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line)))
            found, renamed, listed, erased = (
                json.loads(run(request.replace("http://127.0.0.1:8501", url)).stdout)
                for request in requests.splitlines()
            )
        finally:
            server.terminate()
    assert [match["person"] for match in found["matches"]] == ["p001"] * 3
    assert renamed["relabelled"] and erased["erased"]
    assert "Ann" in [person["name"] for person in listed["people"]]

    Path("site.gallery").unlink()
    run(cluster)
    assert len(Gallery("site.gallery").people()) > 1
