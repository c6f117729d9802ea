"""Running a backup over a table."""
