"""On-policy algorithms that follow the gradient of the expected advantage."""
