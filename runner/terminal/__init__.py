"""What the user sees while a command runs. A sweep's jobs print through it too."""
