"""What every other package builds on: spaces, random streams, settings, files and processes."""
