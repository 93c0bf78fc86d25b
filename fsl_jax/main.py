"""`python -m fsl_jax.main --config=FILE`, the same as `fsl-jax train`."""

import sys

from fsl_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
