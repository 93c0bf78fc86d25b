"""fsl_jax and its PyTorch peers, timed side by side: `python -m benchmarks --help`."""
