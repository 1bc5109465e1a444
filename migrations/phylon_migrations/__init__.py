"""The Alembic environment and revisions. Revisions never import the live models."""
