"""Joins the stages. `fitted`, `analyses`, `compare` and `report` work in memory; the rest adds folders."""
