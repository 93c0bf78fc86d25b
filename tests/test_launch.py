"""The launch scripts."""

import os
import subprocess

import pytest

from tests.support import ROOT

LAUNCH = ROOT / "launch"


def launch(script, *words, **environment):
    return subprocess.run(
        ["bash", LAUNCH / script, *words], capture_output=True, text=True, env=os.environ | environment
    )


def test_the_scripts_print_what_they_would_run():
    words = "train", "--workdir=my run;x"
    local = launch("local.sh", "--print", "2", *words, PORT="1234").stdout.splitlines()
    assert (
        len(local) == 2
        and r"--workdir=my\ run\;x --coordinator=127.0.0.1:1234 --processes=2 --process-id=1" in local[1]
    )
    assert (
        launch("slurm.sbatch", "--print", *words).stdout.strip()
        == r"srun fsl-jax train --workdir=my\ run\;x --distributed"
    )


# Its workers are this folder, and like a failed ssh it passes no status on.
GCLOUD = """#!/bin/bash
echo "$4" >> calls
case $4 in
  describe) if [[ -e offline ]]; then rm offline; echo "ERROR: no route" >&2; exit 1; fi
            cat state 2>/dev/null || { echo "ERROR: NOT_FOUND" >&2; exit 1; } ;;
  create) echo READY > state ;;
  delete) rm state .fsl-jax-setup-* ;;
  ssh) bash -c "${8#--command=}" || exit 255 ;;
esac"""
# It ends in each of the ways in the file `ends`, in turn.
JOB = """#!/bin/bash
end=$(head -1 ends); sed -i.old 1d ends
if [[ $end == preempted ]]; then echo PREEMPTED > state; exit 137; fi
exit "$end"
"""


@pytest.mark.parametrize(
    ("files", "succeeds", "creations", "setups"),
    [
        ({"ends": "preempted\n0\n"}, True, 2, 2),
        ({"ends": "75\n75\n0\n"}, True, 1, 1),
        ({"ends": "1\n0\n"}, False, 1, 1),
        ({"ends": "0\n", "state": "READY", "offline": ""}, True, 0, 1),
    ],
)
def test_the_tpu_script_restarts_only_what_was_stopped(tmp_path, monkeypatch, files, succeeds, creations, setups):
    monkeypatch.chdir(tmp_path)
    for name, content in (files | {"gcloud": GCLOUD, "fsl-jax": JOB}).items():
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(0o755)
    settings = dict(TPU_NAME="t", ZONE="z", ACCELERATOR="a", RUNTIME="r", SETUP="echo 'a b' >> setups", PAUSE="0")
    settings["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    assert "--worker=all" in launch("tpu.sh", "--print", "train", **settings).stdout
    assert not (tmp_path / "calls").exists()
    assert (launch("tpu.sh", "train", **settings).returncode == 0) == succeeds
    assert (tmp_path / "calls").read_text().count("create") == creations
    assert (tmp_path / "setups").read_text() == "a b\n" * setups
