"""The wrappers that go around an env: those that conf/ offers, and the runner's own."""
