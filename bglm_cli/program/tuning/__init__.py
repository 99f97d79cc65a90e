"""Fitting a geometry to a posterior, so that z is nearly a standard normal."""
