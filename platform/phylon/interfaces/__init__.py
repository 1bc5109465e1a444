"""What a genome, a strategy, a data source, a family and an executor provide."""
