"""The form of a joint model: markers, families, terms and the place of each parameter."""
