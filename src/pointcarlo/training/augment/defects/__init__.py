"""The faults of a survey as it is delivered. Lengths are in metres."""
