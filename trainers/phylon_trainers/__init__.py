"""The built-in trainers: they read data, and train, score and export networks."""
