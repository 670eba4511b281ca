"""From files to batches: reading labelled scans, cutting, cropping and augmenting them."""
