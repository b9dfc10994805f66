"""The commands around TI's tools: writing a job, running it, and judging its log, its artefacts and the machine."""
