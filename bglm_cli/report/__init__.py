"""Rendering findings for the terminal, plots, HTML and Markdown."""
