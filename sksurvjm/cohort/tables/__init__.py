"""Users' tables, read into cohorts."""
