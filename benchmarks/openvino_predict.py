"""A whole program on OpenVINO that does what `fsl-jax` does: `fit FOLDER SUPPORT`, then `predict FOLDER QUERIES`.

OpenVINO holds NumPy back, so this runs in an environment of its own, with torch and transformers.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would report the import to a server.

import openvino  # noqa: E402

MEAN, STD = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32)


def embedded(folder: Path, files: Sequence[Path]) -> np.ndarray:
    core = openvino.Core()
    model = core.compile_model(folder / "model.xml", "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    features, queue = np.empty((len(files), 384), np.float32), openvino.AsyncInferQueue(model)

    def keep(request: Any, row: int) -> None:
        features[row] = request.get_output_tensor(1).data[0]

    queue.set_callback(keep)
    for row, file in enumerate(files):
        with Image.open(file) as image:
            image.draft("RGB", (224, 224))
            pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGB").resize((224, 224)), np.float32)
        queue.start_async(((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)[None], row)
    queue.wait_all()
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def fit(folder: Path, support: Path) -> None:
    import torch
    import transformers

    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    program = torch.export.export(network, (torch.zeros(1, 3, 224, 224),))
    openvino.save_model(openvino.convert_model(program, input=[1, 3, 224, 224]), folder / "model.xml")
    files = sorted(support.rglob("*.jpg"))
    classes, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    np.savez(folder / "head.npz", classes=classes, centres=np.eye(len(classes))[labels].T @ embedded(folder, files))


def predict(folder: Path, queries: Path) -> None:
    files, head = sorted(queries.rglob("*.jpg")), np.load(folder / "head.npz")
    for file, label in zip(
        files, head["classes"][(embedded(folder, files) @ head["centres"].T).argmax(1)], strict=True
    ):
        print(file, label, sep=",")


if __name__ == "__main__":
    {"fit": fit, "predict": predict}[sys.argv[1]](*map(Path, sys.argv[2:]))
