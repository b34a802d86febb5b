"""Send a run's trackers whatever they still lack. For a sweep, that covers all of its runs."""

from runner.cli import arguments
from runner.launch.saved import SavedRun
from runner.terminal import console
from runner.tracking.sync import Synchroniser


def main(words: list[str]) -> int:
    """Run `sync`, and return its exit status."""
    parser = arguments.Parser("sync", __doc__)
    parser.add_run()
    root = SavedRun.find(parser.parse_args(words).run).folder
    failed = False
    # The deepest first, so that a sweep's own run is closed last.
    for file in sorted(root.path.rglob(root.about_file.name), key=lambda file: -len(file.parts)):
        run, name = Synchroniser(file.parent, []), console.short(file.parent)
        if not run.folder.about()["trackers"]:
            console.out.print(f"{name} has no trackers.")
        elif run.sync():
            remarks = (notes.get("remark") for notes in run.folder.tracking().values())
            console.out.print(". ".join([f"{name} is up to date", *filter(None, remarks)]) + ".")
        else:
            failed = True
            for tracker, notes in run.folder.tracking().items():
                if notes.get("error"):
                    console.error(f"{name} could not reach {tracker}: {notes['error'][:300]}")
    return int(failed)
