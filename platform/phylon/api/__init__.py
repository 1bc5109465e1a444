"""The functions and classes that users call: evolve, resume, train, sweep, Run and Workspace."""
