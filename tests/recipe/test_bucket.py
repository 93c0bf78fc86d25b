"""A run whose folder is a `gs://` bucket, against an emulator on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request

import pytest

from tests.support import start, tiny

pytestmark = pytest.mark.buckets
# The real service names an object's generation when it is read, and TensorStore needs that.
EMULATOR = """
from gcp_storage_emulator.handlers import objects
download = objects.download
def with_generation(request, response, storage, *rest, **named):
    download(request, response, storage, *rest, **named)
    if response.status < 300:
        stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = str(stored["generation"])
objects.download = with_generation
from gcp_storage_emulator.__main__ import main
main()
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def emulator(tmp_path):
    port = free_port()
    serve = "start", "-H", "127.0.0.1", "--port", str(port), "--in-memory", "--default-bucket=runs"
    with subprocess.Popen([sys.executable, "-c", EMULATOR, *serve], stderr=subprocess.DEVNULL) as server:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        assert server.poll() is None
        yield f"127.0.0.1:{port}"
        server.kill()


def anonymous(address, home):
    """Every client is sent to the emulator, and none looks for credentials, a metadata server or a proxy."""
    kept = {name: value for name, value in os.environ.items() if "proxy" not in name.lower() and "GOOGLE" not in name}
    return kept | {
        **dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], f"http://{address}"),
        **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], address),
        "NO_GCE_CHECK": "true",
        "GCSFS_NO_TELEMETRY": "true",
        "CLOUDSDK_CONFIG": str(home),
        "FSSPEC_GCS_TOKEN": "anon",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "anonymous",
        "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
        "TENSORSTORE_GCS_REQUEST_CONCURRENCY": "1",  # The emulator serves one request at a time.
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "JAX_PLATFORMS": "cpu",
    }


def stored(address, name):
    url = f"http://{address}/download/storage/v1/b/runs/o/{urllib.parse.quote(name, safe='')}?alt=media"
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()


def test_two_hosts_train_and_stop_then_one_resumes_extends_and_reports(emulator, folders, tmp_path):
    environment = anonymous(emulator, tmp_path)

    def train(steps, *joining):
        every = dict(train__log_every=1, train__checkpoint_every=4, train__validate_every=8, train__steps=steps)
        settings = tiny(folders, train__episode__way=4, **every)
        return start(
            "train", "--config=protonet_cifar_fs", "--workdir=gs://runs/a", *settings, *joining, env=environment
        )

    def finish(process, status=0):
        output, errors = process.communicate(timeout=400)
        assert process.returncode == status, errors
        return output, errors

    joining = f"--coordinator=127.0.0.1:{free_port()}", "--processes=2"
    hosts = [train(16, *joining, f"--process-id={number}") for number in range(2)]
    seen = []
    while "train 5/16" not in (line := hosts[0].stderr.readline()):
        seen.append(line)
        assert line, "".join(seen)
    hosts[1].send_signal(signal.SIGTERM)
    for host in hosts:
        finish(host, status=75)
    assert "Resuming train from step" in finish(train(16))[1]
    finish(train(18))

    assert [json.loads(line)["step"] for line in stored(emulator, "a/metrics.jsonl").splitlines()] == list(range(19))
    assert [
        json.loads(stored(emulator, f"a/{name}.json"))["stages"][1]["steps"] for name in ("results-1", "results")
    ] == [16, 18]
    finish(start("report", "gs://runs/a", "--output", tmp_path / "page.html", env=environment))
    assert "after train" in (tmp_path / "page.html").read_text()
    assert (
        "prototype"
        in finish(start("evaluate", "--model=gs://runs/a", "--data", folders, "--episodes=5", env=environment))[0]
    )
