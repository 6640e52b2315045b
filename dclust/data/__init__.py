"""From stores and arrays to tables of rows, and back to the grid."""
