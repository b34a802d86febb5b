"""The seconds that a report on 500 runs takes, from the command line, in three shapes of study."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from made_up_runs import make_study

for envs, methods, seeds in ((10, 5, 10), (10, 25, 2), (1, 500, 1)):
    with tempfile.TemporaryDirectory() as folder:
        make_study(folder, envs, methods, seeds, tests=200)
        page, began = Path(folder, "report.html"), time.perf_counter()
        command = [sys.executable, "-m", "runner", "report", folder, "--output", str(page)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(
            f"{envs} envs, {methods} methods, {seeds} seeds: {time.perf_counter() - began:.1f} s, "
            f"{page.stat().st_size / 1e6:.1f} MB"
        )
