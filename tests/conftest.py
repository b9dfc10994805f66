import gc
import os
import tempfile

from hypothesis import HealthCheck, Phase, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# So that a crash shows where it is, and never passes for an error of one line.
os.environ["TIDLCHECK_TRACEBACK"] = "1"

# Where files have no extended attributes, the record of what was written must not go to the real home.
_STATE = tempfile.TemporaryDirectory(prefix="tidlcheck-tests-")
os.environ["XDG_STATE_HOME"] = _STATE.name

# At Python's default of 700 new objects, a twentieth of the run goes into looking for garbage.
gc.set_threshold(100_000)

# Seeded, so that a failure in CI is a failure anywhere. HYPOTHESIS_PROFILE=thorough explores further.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
# Shrinking and explaining one failure can take minutes, so the quick profile does neither.
settings.register_profile(
    "quick", max_examples=20, derandomize=True, phases=[Phase.explicit, Phase.generate], **_common
)
settings.register_profile("thorough", max_examples=300, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
