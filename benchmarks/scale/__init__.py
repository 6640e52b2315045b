"""Memory, reads and the cluster's cost at scale. docs/scale.md has the commands and their figures."""
