"""One file per algorithm, and the estimator base."""
