"""An importer's log, read into findings."""
