"""Many runs as one command: grids, tuning, and scheduling their jobs."""
