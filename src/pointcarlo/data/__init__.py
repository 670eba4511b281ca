"""From files to batches: finding and reading scenes and shapes, sampling and augmenting them."""
