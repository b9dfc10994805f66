"""TI's files and programs: configs, meta-architecture files, logs, the installation, and running an import."""
