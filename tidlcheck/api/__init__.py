"""`lint`, `fix` and `check`: the only place that joins the stages."""
