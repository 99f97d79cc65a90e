"""Joins the stages. `fitted`, `analyses` and `compare` work in memory; the rest adds folders."""
