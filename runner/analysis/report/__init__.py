"""From runs to a page, a table or a figure. Nothing here imports torch."""

from pathlib import Path

from runner.analysis.report.outputs import write
from runner.analysis.report.sources import read_folders
from runner.analysis.report.study import Study

__all__: list[str] = []


def write_report(runs: list[Path], output: Path) -> None:
    """`runs` are runs, sweeps or folders above them. The extension of `output` picks its kind."""
    write(Study(read_folders(runs)), output)
