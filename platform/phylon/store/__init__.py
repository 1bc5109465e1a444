"""The record of a workspace: its database and its artifact files."""
