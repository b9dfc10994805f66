"""Whether the release and the device go together."""

from tidlcheck.findings import Effect
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.target import Profile


def check_device(profile: Profile, findings: FindingCollector) -> None:
    device = profile.device
    if not device.accelerator:
        effect: Effect = "partial" if profile.is_osrt else "fails"
        message = f"{device.title} has no accelerator, so everything runs on the CPU"
        findings.report("unsupported-device", effect, None, message, device.evidence)
    elif profile.target.device not in profile.release.devices.supported:
        release = profile.target.release
        message = f"release {release} does not support {device.title}; judged by the rules in its importer"
        findings.report("unsupported-device", "warning", None, message, profile.release.devices.evidence)
