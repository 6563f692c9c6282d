"""From a finished sweep to its verdict and its report."""
