"""Where a finished run's video and model wait for a tracker."""

from runner.runs.folder import RunFolder


class Attached:
    def __init__(self, folder: RunFolder) -> None:
        self.path = folder.path / "attachments"
        self.video = self.path / "best.mp4"
        self.model = self.path / "model"
        self.source = self.path / "source"  # the digest of the checkpoint that they show
