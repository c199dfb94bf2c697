"""USB's algorithms on this package's data, loop and run directory, for a fair comparison with ACR."""
