"""Keys in a config or a runtime's options that came after the user's release."""

from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.target import Profile
from tidlcheck.target.options import Introduction, arrival, option_table, presence
from tidlcheck.toolchain.config.parse import Config


def newer_key(key: str, introduction: Introduction, profile: Profile, line: int | None = None) -> Finding | None:
    """None if the release is known to read the key."""
    known = presence(introduction, profile.tools)
    if known == "present":
        return None
    effect: Effect = "warning"
    if known == "absent" and key in option_table().decisive:
        effect = "wrong"
    verb = "ignores" if known == "absent" else "may ignore"
    message = f"release {profile.target.release} {verb} {key}, {arrival(introduction)}"
    if line is not None:
        message = f"line {line}: {message}"
    advice = "Leave it out, or use a later release."
    return finding("ignored-entry", effect, None, message, option_table().evidence, help=advice)


def drop_newer_keys(config: Config, profile: Profile) -> None:
    """Report them, and take out those that the release's importer does not read."""
    for key, introduction in option_table().standalone.items():
        if key not in config.values:
            continue
        if reported := newer_key(key, introduction, profile, config.lines[key]):
            config.findings.append(reported)
        if presence(introduction, profile.tools) == "absent":
            del config.values[key]
