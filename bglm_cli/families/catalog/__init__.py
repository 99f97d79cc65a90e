"""The families. The registry finds every class here that has a `name` of its own."""
