"""Recipes, and the diagnosis and repair of a failed build. Values in, values out."""
