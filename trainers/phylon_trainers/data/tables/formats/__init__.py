"""Reading each kind of file that holds a table. No column is given its kind here."""
