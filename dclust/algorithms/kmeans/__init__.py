"""K-means, mini-batch k-means and ISODATA."""
