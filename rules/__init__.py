"""TIDL's facts as TOML tables; see docs/rule-tables.md."""
