"""The example package of docs/extending.md, taken from the page, installed and used as the page says."""

import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import flags, results_of

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """What pip would leave: the module, and its entry points in a dist-info folder."""
    (tmp_path / "my_methods.py").write_text(block("python"))
    (info := tmp_path / "my_methods-0.1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-methods\nVersion: 0.1\n")
    groups = tomllib.loads(block("toml"))["project"]["entry-points"]
    lines = [line for name, points in groups.items() for line in (f"[{name}]", *map("=".join, points.items()))]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    yield info
    sys.modules.pop("my_methods", None)


def test_an_outside_loss_backbone_and_head_train_and_load_again(installed, folders, tmp_path, cli):
    run = tmp_path / "run"
    changes = flags(train__task="vicreg", model__backbone="plain", model__options__width=8, model__image_size=16)
    changes += flags(train__method__projector=(8,), train__steps=2, train__batch_size=8, eval__episodes=20)
    changes += flags(data__name="folder", data__path=folders, eval__shots=1, validation__episodes=20)
    cli("train", "--config=barlow_cifar_fs", f"--workdir={run}", *changes)
    assert results_of(run)["model"]["backbone"] == "plain" and results_of(run)["stages"][1]["task"] == "vicreg"
    evaluate = "evaluate", "--model", run, "--data", folders, "--episodes=20", "--json"
    assert json.loads(cli(*evaluate, "--head=nearest"))["few_shot"][0]["accuracy"] > 50

    (installed / "entry_points.txt").unlink()
    assert "Install the package" in cli(*evaluate, status=1)
