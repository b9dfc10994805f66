"""The tidying of a frozen TensorFlow graph, which comes before any finding is looked at."""
