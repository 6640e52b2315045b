"""What a night takes over from the one before, and how far it has drifted."""
