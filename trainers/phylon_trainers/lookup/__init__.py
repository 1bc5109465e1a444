"""The family `cell`, which looks scores up in NAS-Bench-201 to compare searches."""
