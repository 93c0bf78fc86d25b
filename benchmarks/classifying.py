"""Time the default classifier as whole processes: on new photos, beside OpenVINO, and through corrections."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.compare import table_head
from benchmarks.entry_points import API, measured
from benchmarks.rows import write_photos
from fsl_jax.disk_cache import SETTLING_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.classifying", description=__doc__)
    parser.add_argument("--photos", type=int, default=2000)
    parser.add_argument("--width", type=int, default=500, help="of the photos; 4000 makes 12 megapixels")
    parser.add_argument("--openvino", metavar="PYTHON", help="an interpreter with openvino, torch and transformers")
    arguments, program = parser.parse_args(), str(Path(sys.executable).with_name("fsl-jax"))
    print(table_head(["command", "seconds", "peak MB"]))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def row(title: str, *commands: str | list[str], as_new: bool = False) -> None:
            if as_new:
                shutil.rmtree(folder / "cache/features", ignore_errors=True)
            runs = [measured([program, *c.split()] if isinstance(c, str) else c, folder) for c in commands]
            if title:
                print(
                    f"| {title} | {sum(run[0] for run in runs):.1f} | {max(run[1] for run in runs):,.0f} |", flush=True
                )

        for name, count in (("examples", 40), ("photos", arguments.photos)):
            (folder / name).mkdir()
            write_photos(str(folder / name), count, 8, arguments.width)
        time.sleep(SETTLING_SECONDS)
        one_photo = "predict --classifier=animals photos/class0/0.jpg"
        row("fit on 40 photos, with nothing compiled", "fit --support=examples --output=animals")
        row("", one_photo, as_new=True)
        row("predict one new photo", one_photo, as_new=True)
        row("FewShotClassifier.predict", [sys.executable, "-c", API, "photos"], as_new=True)
        row("predict", "predict --classifier=animals photos", as_new=True)
        if arguments.openvino:
            peer = [arguments.openvino, "-m", "benchmarks.openvino_predict"]
            row("", [*peer, "fit", ".", "examples"])
            row("predict, in OpenVINO", [*peer, "predict", ".", "photos"])
        review = "predict --classifier=animals photos --review=review.html"
        row("predict again, with the first review page", review)
        corrections = (f"photos/class{number % 8}/{number}.jpg,class{number % 8}\n" for number in range(40, 70))
        (folder / "corrections.csv").write_text("path,label\n" + "".join(corrections))
        row(
            "fit 30 corrections, predict and write the page",
            "fit --classifier=animals --support=corrections.csv --output=animals",
            review,
        )


if __name__ == "__main__":
    main()
