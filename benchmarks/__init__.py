"""Speed figures, on real servers and processes. Run `make bench`."""
