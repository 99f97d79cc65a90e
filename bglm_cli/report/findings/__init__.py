"""Each kind of result as a `Finding`: its tables, its JSON and its figures."""
