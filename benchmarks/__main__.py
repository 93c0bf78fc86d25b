"""Time fsl_jax and its peers in alternation, on whatever device is there. No dataset or network is needed."""

import argparse
import fnmatch

import jax

from benchmarks.compare import HEADER, print_comparison, table_head
from benchmarks.rows import ROWS


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog=f"Rows: {', '.join(ROWS)}"
    )
    parser.add_argument("rows", nargs="*", default=["*"], help="names or patterns, such as 'step_*' (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys, for rows that train")
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also try torch.compile, and keep the faster",
    )
    arguments = parser.parse_args()
    rows = {name: ROWS[name] for pattern in arguments.rows for name in fnmatch.filter(ROWS, pattern)}
    if not rows:
        parser.error("no row has such a name")
    jax.config.update("jax_platforms", "cpu")  # This process only works out settings.
    changes = dict(pair.split("=", 1) for pair in arguments.set)
    print(table_head(HEADER))
    for name, row in rows.items():
        print_comparison(name, row, changes, arguments.rounds, arguments.compile)


if __name__ == "__main__":
    main()
