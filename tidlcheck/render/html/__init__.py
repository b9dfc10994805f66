"""A report as one page that works offline. Python prepares and lays out all of it; the script only shows it."""
