"""The generation loop, its jobs and budgets, and the executors that run the jobs."""
