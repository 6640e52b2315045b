"""The threads, processes or cluster on which a job runs."""
