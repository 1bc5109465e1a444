"""Dense networks for tables: their genome, and the operators on it."""
