"""Users' text in a table, which a spreadsheet must not run."""

# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
PREDICTIONS_HEADER = ("path", "label", "probability")
PREDICTIONS_START = ",".join(PREDICTIONS_HEADER).encode()
SUGGESTIONS_HEADER = ("path", "label", "guess", "reason")


def safe_text(text: str) -> str:
    return f"'{text}" if text.lstrip("'").startswith(FORMULA_STARTS) else text


def original_text(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def safe_path(path: str) -> str:
    return f"./{path}" if path.startswith(FORMULA_STARTS) else path
