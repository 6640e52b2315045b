"""`dclust inspect`: what a store holds, and a job to start from."""
