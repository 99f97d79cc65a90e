"""A model as Stan text and data, and the map from the sampler's space back to the model's."""
