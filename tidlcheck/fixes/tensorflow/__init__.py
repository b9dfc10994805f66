"""The tidying and the rewrites of frozen TensorFlow graphs."""
