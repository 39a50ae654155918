"""Short answers to common problems, on the default cache's server. See docs/recipes.md."""
