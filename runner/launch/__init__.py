"""From a checked config to a loop that is ready to train, new or restored."""
