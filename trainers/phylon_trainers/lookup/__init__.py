"""A trainer that looks scores up in NAS-Bench-201, for comparing searches over many seeds."""
