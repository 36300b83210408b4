"""`benches/stress`."""
