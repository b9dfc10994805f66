"""A front end for each model format: what TIDL's parser accepts, and how it becomes layers."""
