"""Random faults under load, from a seed. Run `make chaos`."""
