"""The environment of the Python processes that the runner starts."""

import os
import sys

# Otherwise each of several processes would start a thread per core.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def environment() -> dict[str, str]:
    """In it, a process imports what this one can, the user's own modules included."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
