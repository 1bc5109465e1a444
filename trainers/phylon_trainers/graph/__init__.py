"""Networks of single nodes, for tables, trained by a compiled kernel."""
