"""What the models made of centres share: assignment, Lloyd's iteration, sampling and starts."""
