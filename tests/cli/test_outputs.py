"""What a command may write over, and how."""

import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from fsl_jax import FewShotClassifier, UserError
from fsl_jax.cli import execute
from fsl_jax.files import write_atomically
from tests.support import RELEASED, class_image, write_class_folders

WRITERS = {
    "answers.csv": ("predict", "--classifier=saved", "new", "--output"),
    "sheet.html": ("predict", "--classifier=saved", "new", "--contact-sheet"),
    "other": ("fit", "--support=examples", "--model=run", "--output"),
    "page.html": ("report", "run", "--output"),
    "model.onnx": ("export", "saved", "--output"),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A folder with a file of every kind."""
    root = tmp_path_factory.mktemp("outputs")
    shutil.copytree(RELEASED / "run_34f425d", root / "run")
    write_class_folders(root / "examples", ["fox", "owl"], 2)
    write_class_folders(root / "new", 2, 1, first=10)
    (root / "labels.csv").write_text("path,label\na.jpg,fox\n")
    (root / "index.html").write_text("<!doctype html>\n<title>Predictions</title>")
    (root / "backspace").write_bytes(b"\x08\xff\xff")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        FewShotClassifier("run").fit("examples").save("saved")
        for name, command in WRITERS.items():
            assert execute([*command, name]) == 0
    return root


@pytest.fixture
def here(written, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(written, tmp_path / "here"))
    return Path.cwd()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("own", WRITERS)
def test_a_command_replaces_its_own_kind_of_file_and_no_other(own, here, cli):
    before = contents(here)
    others = {*WRITERS, "labels.csv", "index.html", "backspace", "examples/fox/000.png", "run/config.json"}
    for other in others - {own} | {"run/encoder.safetensors"}:
        assert "Name another file" in cli(*WRITERS[own], other, status=1)
    assert "cannot be written" in cli(*WRITERS[own], "run/stages", status=1)
    assert contents(here) == before
    os.utime(own, (0, 0))
    cli(*WRITERS[own], own)
    assert Path(own).stat().st_mtime > 0 and contents(here).keys() == before.keys()


@pytest.mark.parametrize("own", ["sheet.html", "page.html"])
def test_a_page_without_the_generator_tag_is_still_known(own, here, cli):
    style = "<style>.tile img { width: 112px; height: 112px; display: block; }</style>"
    for page, title in (("sheet.html", "Predictions"), ("page.html", "run")):
        Path(page).write_text(f"<!doctype html>\n<title>{title}</title>{style}")
    assert "exists and is not" in cli(*WRITERS[own], ({"sheet.html", "page.html"} - {own}).pop(), status=1)
    cli(*WRITERS[own], own)


@pytest.mark.parametrize(
    "command",
    [
        "predict --classifier=saved --output=link answers.csv",
        "predict --classifier=saved --output=hard answers.csv",
        "predict --classifier=saved --output=new/empty.png new",
        "fit --support=examples --model=saved --output=examples/../saved",
        "report run --output=run/results.json",
    ],
)
def test_an_input_is_never_the_output(command, here, cli):
    Path("link").symlink_to("answers.csv"), Path("hard").hardlink_to("answers.csv"), Path("new/empty.png").touch()
    Path("run/results.json").unlink()
    assert "one of this command's inputs" in cli(*command.split(), status=1)


def test_two_outputs_of_one_command_need_two_files(here, cli):
    assert "both name" in cli(*WRITERS["answers.csv"], "both", "--contact-sheet=./both", status=1)


def test_saving_from_python_spares_other_files_too(here):
    with pytest.raises(UserError, match="is not a saved classifier"):
        FewShotClassifier.load("saved").save("examples/fox/000.png")


@pytest.mark.parametrize("own", ["answers.csv", "sheet.html", "other", "page.html"])
def test_permissions_stay_links_are_followed_and_a_tilde_is_home(own, here, cli, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    Path(own).write_bytes(b""), Path(own).chmod(0o640), Path("link").symlink_to(own)
    *command, flag = WRITERS[own]
    cli(*command, f"{flag}=~/link")
    assert Path("link").is_symlink() and not Path("~").exists()
    assert Path(own).stat().st_size and stat.S_IMODE(Path(own).stat().st_mode) == 0o640


def test_a_pipe_is_written_to(here, cli):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    cli(*WRITERS["answers.csv"], "pipe")
    assert os.read(reader, 10_000) == Path("answers.csv").read_bytes() and Path("pipe").is_fifo()
    os.close(reader)


def test_writers_at_once_leave_one_whole_file(tmp_path):
    versions = [bytes([number]) * 1_000_000 for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: write_atomically(tmp_path / "file", content), versions))
    assert (tmp_path / "file").read_bytes() in versions and len(list(tmp_path.iterdir())) == 1


def test_fits_at_once_keep_each_others_examples(here, monkeypatch):
    names, load, all_loaded = ["ant", "bee", "cat"], FewShotClassifier.load, threading.Barrier(3)
    for number, name in enumerate(names):
        Path(name, name).mkdir(parents=True)
        Image.fromarray(class_image(5 + number, 0)).save(f"{name}/{name}/1.png")

    def slow_load(path):
        classifier = load(path)
        with pytest.raises(threading.BrokenBarrierError):
            all_loaded.wait(1)
        return classifier

    monkeypatch.setattr(FewShotClassifier, "load", slow_load)
    with ThreadPoolExecutor(3) as pool:
        commands = [["fit", "--classifier=saved", f"--support={name}", "--output=saved"] for name in names]
        assert list(pool.map(execute, commands)) == [0] * 3
    assert load("saved").classes_.tolist() == [*names, "fox", "owl"] and not list(here.glob(".*"))
