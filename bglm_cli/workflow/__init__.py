"""Joins the stages. A step is a function from a `Job` to a `Finding`; `deliver` saves what it found."""
