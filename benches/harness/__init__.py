"""What the comparison and the stress runs share."""
