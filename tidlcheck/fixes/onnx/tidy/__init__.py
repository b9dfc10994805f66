"""The fixed tidying that comes before any finding is looked at."""
