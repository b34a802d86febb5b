"""PettingZoo's envs, each as one Gymnasium env whose observations are turns."""
