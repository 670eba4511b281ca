"""What the convolutions share."""
