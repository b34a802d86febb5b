"""Using a saved agent: evaluating, filming, recording and exporting it."""
