"""Results as rows of text, for the terminal and for the HTML report."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from fsl_jax.data.decoding import FRAMINGS

Table = list[list[str]]  # The first row is the header.
PROBE_TITLES = {"fine_tuned": "fine-tuned", "linear": "linear probe", "knn": "kNN"}


def _accuracy(entry: dict[str, Any], for_new_data: bool = False) -> str:
    def intervals(prefix: str) -> str:
        wide = entry.get(f"{prefix}new_data_ci95")
        return f"± {entry[f'{prefix}ci95']:.2f}" + (f" [{wide:.1f}]" if for_new_data and wide is not None else "")

    gain = f" ({entry['gain']:+.2f} {intervals('gain_')})" if "gain" in entry else ""
    return f"{entry['accuracy']:.2f} {intervals('')}{gain}"


def accuracy_table(rows: Sequence[dict[str, Any]], for_new_data: bool = False) -> Table:
    """A line for each row and head, and a column for each way and shot. A row has a `name` and its `few_shot`."""
    lines: dict[tuple[str, str], dict[str, str]] = {}
    shot_titles: list[str] = []
    for row in rows:
        for entry in row.get("few_shot", []):
            head = entry["head"] + " (transductive)" * entry["transductive"]
            cells = lines.setdefault((row["name"], head), {})
            shot_titles.append(f"{entry['way']}-way {entry['shot']}-shot")
            cells[shot_titles[-1]] = _accuracy(entry, for_new_data)
            cells |= {PROBE_TITLES[name]: _accuracy(probe) for name, probe in row.get("probes", {}).items()}
            if row.get("training_seconds"):
                cells["training"] = f"{row['training_seconds']:,.0f} s"
    titles = list(dict.fromkeys(chain(shot_titles, *lines.values())))
    body = [[*names, *(cells.get(title, "") for title in titles)] for names, cells in lines.items()]
    return [["model", "head", *titles], *body]


def stage_rows(results: dict[str, Any]) -> list[dict[str, Any]]:
    start = "frozen" if results["init_from"] else "untrained"
    first, *stages = results["stages"]
    rows = [first | {"name": start}, *(stage | {"name": f"after {stage['name']}"} for stage in stages)]
    return [*rows, {"name": f"final, against {start}", "few_shot": results.get("over_start", [])}]


def provenance(results: dict[str, Any], name: str = "") -> list[str]:
    """What a reader must know to quote the figures. `name` tells the model from others."""
    data, tested, model = results["data"], results["evaluated_on"], results["model"]
    stored, side, whose = data["stored_size"], model["image_size"] or data["stored_size"], f" for {name}" * bool(name)
    trained = f"; trained on {', '.join(results['trained_on'])}" if results["trained_on"] else ""
    trained += "" if results.get("run_seed") is None else f" with the seed {results['run_seed']}"
    seen = f" at {side} px on {FRAMINGS[data.get('framing', 'centre')]}" if stored else ""
    seen += f", enlarged from {stored} px" if stored and stored < side else ""
    lines = [
        f"Data: {data['name']}, split {data['split_by']}; fingerprint {data['fingerprint']}.",
        f"Model{whose}: {'dual ' * (model['towers'] - 1)}{model['backbone']}{seen}, "
        f"pretrained on {results['pretrained_on']}{trained}.",
    ]
    if results["few_shot"]:
        lines.append(
            f"Accuracy in percent with its 95% interval, over {results['protocol']['episodes']:,} episodes "
            f"with the seed {results['protocol']['seed']}, "
            f"from {tested['images']:,} images of {tested['classes']} classes ({tested['split']})."
        )
    return lines + [f"Warning{whose}: {warning}" for warning in results["warnings"]]


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def caveats(tested: list[dict[str, Any]]) -> list[str]:
    """What stands in the way of comparing these results."""
    notes = []
    # A fingerprint is of the stored pixels, so the same images have another at another size.
    sizes = {results["data"]["stored_size"] for results in tested}
    fingerprints = {results["data_fingerprint"] for results in tested}
    outlines = [[results["data"][key] for key in ("name", "split_by", "splits")] for results in tested]
    alike = all(outline == outlines[0] for outline in outlines)
    if len(fingerprints) > len(sizes) or (len(sizes) > 1 and not alike):
        notes.append("These runs were tested on different data, so their accuracies do not compare.")
    elif len(sizes) > 1:
        listed = ", ".join(map(str, sorted(sizes)))
        notes.append(f"The runs' data has the same name and counts, but was stored at different sizes: {listed} px.")
    keys = ("queries", "distortion", "imbalance")
    if differing := [key for key in keys if len({results["protocol"][key] for results in tested}) > 1]:
        notes.append(f"The tests differ in: {', '.join(differing)}.")
    return notes
