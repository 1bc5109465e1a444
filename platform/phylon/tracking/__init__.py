"""MLflow as a mirror of the store: it may lag or fail, and is rebuilt from SQL."""
