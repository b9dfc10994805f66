"""The importer's config: reading it as TI's parser does, checking it, and writing one."""
