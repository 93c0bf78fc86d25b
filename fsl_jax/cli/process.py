"""Settings for the whole process, which a command may make and a library may not."""

import argparse
import os
import sys

# XLA:CPU maps a step's working memory afresh each time, and faulting it in by 4 kB pages takes a third of the step.
# Huge pages make that cheap. Keeping freed memory would too, but fragments the heap to several times its size.
MALLOC_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456"


def restart_with_huge_pages() -> None:
    """glibc reads its tunables only at start-up. A user's own, even empty, are left alone."""
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"GLIBC_TUNABLES": MALLOC_TUNABLES}
        )


def set_up_jax(arguments: argparse.Namespace) -> None:
    import jax

    from fsl_jax.files import cache_folder

    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
