"""bglm beside brms, rstanarm and Bambi. Run with `make bench`."""
