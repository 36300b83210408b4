"""`benches/compare`."""
