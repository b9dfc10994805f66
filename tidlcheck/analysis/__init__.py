"""What is true of a graph on any target: shapes, constant values, validity and cost."""
