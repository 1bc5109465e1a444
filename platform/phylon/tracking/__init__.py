"""MLflow and Optuna as mirrors of the store: they may lag or fail, and are rebuilt from SQL."""
