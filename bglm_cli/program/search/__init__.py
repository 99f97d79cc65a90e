"""The starts and the climbs of the search for modes."""
