"""A short run of the fuzzer of dataset files."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and bounds the address space")
def test_mutated_files_give_a_dataset_or_a_short_refusal():
    script = Path(__file__).parents[2] / "benchmarks/fuzz_datasets.py"
    done = subprocess.run(
        [sys.executable, script, "--count", "300"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    loaded, refused, _ = map(int, re.findall(r"\d+", done.stdout))
    assert min(loaded, refused) > 50
