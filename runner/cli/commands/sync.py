"""Send a run's trackers whatever they still lack. For a sweep, that covers all of its runs."""

from runner.cli import arguments, terminal
from runner.config.saved import SavedRun
from runner.tracking.sync import Synchroniser


def main(words: list[str]) -> int:
    parser = arguments.Parser("sync", __doc__)
    parser.add_run()
    root = SavedRun.find(parser.parse_args(words).run).folder
    failed = False
    # The deepest first, so that a sweep's own run is closed last.
    for file in sorted(root.path.rglob(root.about_file.name), key=lambda file: -len(file.parts)):
        run, name = Synchroniser(file.parent, []), terminal.short(file.parent)
        if not run.folder.about()["trackers"]:
            terminal.out.print(f"{name} has no trackers.")
        elif run.sync():
            terminal.out.print(f"{name} is up to date.")
        else:
            failed = True
            for tracker, notes in run.folder.tracking().items():
                if notes.get("error"):
                    terminal.error(f"{name} could not reach {tracker}: {notes['error'][:300]}")
    return int(failed)
