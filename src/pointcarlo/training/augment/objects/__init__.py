"""Things that stand on a crop's ground. Lengths are in metres."""
