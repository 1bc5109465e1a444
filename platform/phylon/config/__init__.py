"""From a user's data and settings to the plan of a run."""
