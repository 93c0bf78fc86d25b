"""The launch scripts."""

import os
import subprocess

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


def test_the_tpu_script_recreates_a_preempted_slice(tmp_path):
    (tmp_path / "gcloud").write_text(
        f"""#!/bin/bash
        cd {tmp_path}; echo "$4" >> calls
        case $4 in
          describe) cat state ;;
          create) echo READY > state ;;
          delete) rm state ;;
          ssh) if [[ $* == *fsl-jax* && ! -e preempted ]]; then touch preempted; echo PREEMPTED > state; exit 255; fi ;;
        esac"""
    )
    (tmp_path / "gcloud").chmod(0o755)
    settings = dict(
        TPU_NAME="t",
        ZONE="z",
        ACCELERATOR="a",
        RUNTIME="r",
        SETUP="true",
        PAUSE="0",
        PATH=f"{tmp_path}:{os.environ['PATH']}",
    )
    assert (
        "--worker=all" in launch("tpu.sh", "--print", "train", **settings).stdout and not (tmp_path / "calls").exists()
    )
    assert launch("tpu.sh", "train", **settings).returncode == 0
    calls = [call for call in (tmp_path / "calls").read_text().split() if call != "describe"]
    assert calls == ["create", "ssh", "ssh", "delete", "create", "ssh", "ssh"]
