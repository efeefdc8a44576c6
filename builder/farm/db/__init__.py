"""The catalogue: its tables, and the queries on them."""
