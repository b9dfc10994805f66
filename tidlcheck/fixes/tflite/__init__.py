"""The tidying and the rewrites of TFLite graphs."""
