"""Tables of results in the forms that papers and spreadsheets take. Names stay text in each."""

import csv
import io
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fsl_jax.errors import look_up
from fsl_jax.outputs import first_bytes
from fsl_jax.report.html import template_of
from fsl_jax.report.tables import Table, as_text
from fsl_jax.spreadsheets import safe_text

SUFFIXES = {".txt": "text", ".json": "json", ".csv": "csv", ".md": "markdown", ".tex": "latex", ".html": "html"}
COLUMNS = (
    *("data", "model", "head", "transductive", "way", "shot", "episodes", "runs", "accuracy", "ci95", "new_data_ci95"),
    *("gain", "gain_ci95", "gain_new_data_ci95", "pretrained_on"),
)
MARKDOWN_START, LATEX_START = "<!-- Results from fsl_jax -->\n", "% Results from fsl_jax\n"
TEXT_START, JSON_START = r"(.*\n)?model +head +\w+-way", r'{\s+"format_version": \d+,\s+"rows": \[\s+{\s+"data"'
OUR_START = re.compile("|".join([MARKDOWN_START, LATEX_START, ",".join(COLUMNS), TEXT_START, JSON_START]))
LATEX_SIGNS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX_SIGNS |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "}
LATEX_SIGNS |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


def format_of(path: str | os.PathLike) -> str:
    return look_up(SUFFIXES, Path(path).suffix.lower(), "output format")


def is_ours(path: Path) -> bool:
    start = first_bytes(path, 2**16).decode(errors="replace")
    return bool(OUR_START.match(start)) or (template_of(path) == "run" and "<title>Comparison</title>" in start)


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    cells = ([safe_text(x) if isinstance(x := row.get(key), str) else x for key in COLUMNS] for row in rows)
    csv.writer(stream := io.StringIO(), lineterminator="\n").writerows([COLUMNS, *cells])
    return stream.getvalue()


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_<>|&$~#!]|\](?=[(\[:])", r"\\\g<0>", " ".join(text.split()))


def _latex_text(text: str) -> str:
    return text.translate(str.maketrans(LATEX_SIGNS))


def _markdown(title: str, table: Table) -> str:
    header, *body = (f"| {' | '.join(map(_markdown_text, row))} |" for row in table)
    return "\n".join([f"**{_markdown_text(title)}**\n", header, "|---" * len(table[0]) + "|", *body])


def _latex(title: str, table: Table) -> str:
    header, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in table)
    columns = len(table[0])
    start = rf"\begin{{tabular}}{{{'l' * columns}}}", rf"\multicolumn{{{columns}}}{{l}}{{{_latex_text(title)}}} \\"
    return "\n".join([*start, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])


def as_document(form: str, tables: Mapping[str, Table], notes: Sequence[str]) -> str:
    forms = {
        "text": ("", lambda title, table: f"{title}\n" * (len(tables) > 1) + as_text(table), str),
        "markdown": (MARKDOWN_START, _markdown, lambda note: f"- {_markdown_text(note)}"),
        "latex": (LATEX_START, _latex, _latex_text),
    }
    start, write_table, write_note = look_up(forms, form, "format")
    parts = [write_table(title, table) for title, table in tables.items()]
    return start + "\n\n".join([*parts, "\n".join(map(write_note, notes))]) + "\n"
