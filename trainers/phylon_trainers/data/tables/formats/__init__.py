"""Reading each kind of file that contains a table. The columns' kinds are not inferred here."""
