"""The table of predictions, as a spreadsheet can safely open it."""

from fsl_jax.outputs import OutputKind, first_bytes

HEADER = ("path", "label", "probability")
# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

PREDICTIONS = OutputKind(
    "a table of predictions", lambda path: first_bytes(path, 64).splitlines()[0] == ",".join(HEADER).encode()
)


def prediction_row(path: str, label: str, probability: float) -> tuple[str, str, str]:
    safe_path = f"./{path}" if path.startswith(FORMULA_STARTS) else path
    safe_label = f"'{label}" if label.startswith(FORMULA_STARTS) else label
    return safe_path, safe_label, f"{probability:.4f}"
