import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from reid_zoo.data.drawn import draw_people

ROOT = Path(__file__).parents[1]


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_readmes_examples_run_from_a_built_wheel(tmp_path):
    installed, uv = tmp_path / "installed", [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "build", "--wheel", ROOT, "--out-dir", tmp_path], check=True)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    options = ["--no-deps", "--python", sys.executable, "--target", installed]
    subprocess.run([*uv, "pip", "install", *options, wheel], check=True)
    environment = {**os.environ, "PYTHONPATH": installed, "PATH": f"{installed}/bin:{os.environ['PATH']}"}
    shutil.copy(draw_people(tmp_path / "crops", people=4, images=4)[0], tmp_path / "query.jpg")
    draw_people(tmp_path / "Market-1501-v15.09.15", people=4, images=4)

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert run(sys.executable, "-c", "import reid_zoo; print(reid_zoo.__file__)").startswith(str(installed))
    assert run(sys.executable, "-c", *examples("python")).startswith("0 p001 c1 ")
    _, commands = examples("sh")
    assert "mAP" in run("sh", "-ec", commands)
    assert "p001" in (tmp_path / "results.html").read_text()


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ], f"{page.name}: {anchor}"


def test_the_contributors_examples_run(monkeypatch):
    from reid_zoo.models.backbones import BACKBONES
    from reid_zoo.training.terms import LOSSES

    monkeypatch.setitem(BACKBONES, "plain", None)  # so that both are removed again afterwards
    monkeypatch.setitem(LOSSES, "bit_balance", None)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/contributing.md").read_text(), re.S):
        exec(example, names)
    assert names["network"].output.shape == (None, 2048)
    assert names["recipe"].losses["bit_balance"] == 0.1
