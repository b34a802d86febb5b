"""Several envs behind one array of transitions: in this process, in workers, or vectorised."""
