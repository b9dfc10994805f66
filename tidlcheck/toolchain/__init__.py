"""TI's files and programs: configs, meta-architecture files, logs, traces, the installation, and imports."""
