"""The table of predictions, as a spreadsheet can safely open it."""

from fsl_jax.outputs import OutputKind, first_bytes
from fsl_jax.spreadsheets import safe_path, safe_text

HEADER = ("path", "label", "probability")

PREDICTIONS = OutputKind(
    "a table of predictions", lambda path: first_bytes(path, 64).splitlines()[0] == ",".join(HEADER).encode()
)


def prediction_row(path: str, label: str, probability: float) -> tuple[str, str, str]:
    return safe_path(path), safe_text(label), f"{probability:.4f}"
