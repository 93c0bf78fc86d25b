"""Real processes: joined over loopback, stopped, and killed."""

import os
import random
import resource
import shutil
import signal
import socket
import time

import numpy as np
import pytest

from fsl_jax.files import read_json_lines
from fsl_jax.models.encoder_file import read_model
from tests.support import metrics_of, results_of, start, tiny

CONFIG = """
from fsl_jax.recipe import recipe, stage
from fsl_jax.tasks import TASKS
# So that no process holds the whole of these, when there are two.
TASKS["simclr"].split_axes = lambda *_: {"projector.output.kernel": 1, "encoder.query.blocks.1.conv.kernel": -1}
def get_config():
    shared = dict(steps=24, log_every=1, checkpoint_every=2, validate_every=8, keep="last")
    shared["optimizer"] = dict(name="sgd", learning_rate=0.002)
    mixing = dict(episode=dict(way=4, shot=2, queries=1), method=dict(grid=4, masked_blocks=4))
    return recipe(
        pretrain=stage("simclr", batch_size=8, method=dict(projector=(8, 8)), augment=dict(crop_area=0.5), **shared),
        mix=stage("mask_mixup", batch_size=1, **mixing, **shared | dict(steps=6, keep="best", validate_every=2)),
    )
"""
# Mask Mixup takes few, because rounding sooner or later reorders two ranks, after which any two runs part.
STEPS = 24 + 6


@pytest.fixture(scope="module")
def launch(folders, tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "two_stages.py"
    config.write_text(CONFIG)
    started = []

    def launch(run, count=1, **options):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            joining = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--processes={count}"]
        words = "train", f"--config={config}", f"--workdir={run}", *tiny(folders, eval__every_stage=False)
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        for number in range(count):
            started.append(
                start(*words, *[*joining, f"--process-id={number}"] * (count > 1), env=environment, **options)
            )
        return started[-count:]

    yield launch
    for process in started:
        process.kill()


def finish(processes, status=0):
    outputs = [process.communicate(timeout=400) for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), [errors for _, errors in outputs]
    return outputs


def wait_for_step(run, step, processes):
    while not any(line["step"] >= step for line in read_json_lines(run / "metrics.jsonl")):
        assert all(process.poll() is None for process in processes), processes[0].communicate()
        time.sleep(0.002)


@pytest.fixture(scope="module")
def uninterrupted(launch, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "alone"
    finish(launch(run))
    return run


def assert_same_run(run, expected, tolerance):
    assert [line["step"] for line in metrics_of(run)] == list(range(STEPS + 1))
    losses = [[line["loss"] for line in metrics_of(folder)[1:]] for folder in (run, expected)]
    np.testing.assert_allclose(*losses, rtol=tolerance)
    weights, expected_weights = (read_model(folder / "encoder.safetensors").weights for folder in (run, expected))
    for name, array in expected_weights.items():
        np.testing.assert_allclose(weights[name], array, rtol=tolerance, atol=tolerance / 10)


def test_two_processes_match_one_and_either_resumes_the_other(launch, uninterrupted, tmp_path):
    # Two processes begin each stage. One process takes over between, and each stop is a signal to one process only.
    for count, stop in ((2, signal.SIGTERM), (1, signal.SIGINT)):
        step = len(read_json_lines(tmp_path / "metrics.jsonl")) + 3
        processes = launch(tmp_path, count)
        wait_for_step(tmp_path, step, processes)
        processes[-1].send_signal(stop)
        assert "Run the same command to continue" in finish(processes, status=75)[0][1]
    first, second = finish(launch(tmp_path, 2))
    assert "Resuming pretrain" in first[1] and "after mix" in first[0] and "after mix" not in second[0]
    assert_same_run(tmp_path, uninterrupted, 1e-3)


def test_kills_at_random_moments_change_no_bit(launch, uninterrupted, tmp_path):
    """FSL_JAX_TEST_KILLS sets how many. Each falls soon after a step is logged, which is when saves are under way."""
    rng = random.Random(0)
    for step in sorted(rng.sample(range(1, STEPS + 1), int(os.environ.get("FSL_JAX_TEST_KILLS", "3")))):
        written = (tmp_path / "metrics.jsonl").read_bytes() if (tmp_path / "metrics.jsonl").exists() else b""
        processes = launch(tmp_path)
        wait_for_step(tmp_path, step, processes)
        # The line may be an earlier process's, so wait for this one to add its own.
        while written.startswith((tmp_path / "metrics.jsonl").read_bytes()) and processes[0].poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.03))
        processes[0].kill()
        processes[0].communicate()
    finish(launch(tmp_path))
    assert_same_run(tmp_path, uninterrupted, 0)
    assert results_of(tmp_path)["few_shot"] == results_of(uninterrupted)["few_shot"]


def test_when_one_process_dies_the_other_exits(launch, uninterrupted, tmp_path):
    survivor, victim = processes = launch(tmp_path, 2)
    wait_for_step(tmp_path, 3, processes)
    victim.kill()
    survivor.communicate(timeout=120)
    assert survivor.returncode != 0


@pytest.mark.parametrize(("count", "moment"), [(1, "Testing mix"), (2, "Running in")])
def test_sigterm_outside_the_loop_asks_to_be_started_again(launch, uninterrupted, tmp_path, count, moment):
    run = shutil.copytree(uninterrupted, tmp_path / "run")
    (run / "results.json").unlink()
    processes = launch(run, count)
    while moment not in (line := processes[0].stderr.readline()):
        assert line
    for process in processes:
        process.terminate()
    assert "Run the same command" in finish(processes, status=75)[0][1]


def test_a_failed_save_leaves_the_earlier_checkpoint_whole(launch, uninterrupted, tmp_path):
    processes = launch(tmp_path)
    wait_for_step(tmp_path, 8, processes)
    # As on a full disk, every later write fails.
    resource.prlimit(processes[0].pid, resource.RLIMIT_FSIZE, (0, 0))
    errors = finish(processes, status=1)[0][1]
    assert "Traceback" not in errors and errors.count("Error") == 1 and "Make room" in errors, errors
    assert "Resuming pretrain" in finish(launch(tmp_path))[0][1]
    assert_same_run(tmp_path, uninterrupted, 0)
