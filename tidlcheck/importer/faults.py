"""The faults of TIDL that depend on more than one node: on the whole graph, or on what the importer merges.

A fault is declared here, switched on or off by each release's `[faults]` table, and explained by the finding code of
the same name. The three are checked against each other before a model is judged.
"""

from collections.abc import Sequence

import msgspec

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.findings import Effect, codes
from tidlcheck.target import Profile


class Fault(msgspec.Struct, frozen=True):
    """Something that TIDL gets wrong, for `FindingCollector.report_fault` and `Network.report` to report."""

    name: str
    """Of its finding, and of its row in the tables."""
    effect: Effect
    """What it does to the model, unless a report says otherwise."""
    cures: tuple[str, ...]
    """The names of the rewrites that `fix` tries on it."""

    def affects(self, profile: Profile) -> bool:
        return profile.fault(self.name) is not None


FAULTS: dict[str, Fault] = {}


def _fault(name: str, effect: Effect, *, cures: Sequence[str]) -> Fault:
    if name not in codes():
        raise SettingsError(f"fault {name!r} needs an entry in findings/codes/: {unknown_name('code', name, codes())}")
    if name in FAULTS:
        raise SettingsError(f"fault {name!r} is declared twice")
    FAULTS[name] = Fault(name, effect, tuple(cures))
    return FAULTS[name]


def cured_by(rewrite: str) -> frozenset[str]:
    """The names of the faults that list this rewrite among their cures."""
    return frozenset(fault.name for fault in FAULTS.values() if rewrite in fault.cures)


def check_table(profile: Profile) -> None:
    """Raise SettingsError unless the release's table has a row for each fault, and for nothing else."""
    rows = profile.release.faults
    origin = f"release {profile.target.release}"
    for name in rows:
        if name not in FAULTS:
            raise SettingsError(f"{origin}: {unknown_name('fault', name, FAULTS)}")
    for name in FAULTS:
        if name not in rows:
            raise SettingsError(f"{origin}: [faults] has no row for {name!r}; one that is absent says enabled = false")


# Models and set-up
UNVALIDATED_OPSET = _fault("unvalidated-opset", "warning", cures=[])
EXTERNAL_DATA = _fault("external-data", "wrong", cures=[])
CONSTANT_NODE = _fault("constant-node", "fails", cures=[])
QUANTIZED_MODEL = _fault("quantized-model", "fails", cures=[])
SHADOWED_OPERATOR = _fault("shadowed-operator", "wrong", cures=[])
UNRECORDED_SHAPE = _fault(
    "unrecorded-shape", "wrong", cures=["resize-plainly", "resize-as-box-filter", "resize-as-average", "resize-by-axis"]
)
MISSING_COEFFICIENTS = _fault("missing-coefficients", "warning", cures=[])

# What users saw on older releases
SHAPES_NOT_STORED = _fault("shapes-not-stored", "fails", cures=[])
LOST_BATCH = _fault("lost-batch", "wrong", cures=[])
BATCH_OF_LARGE_MAPS = _fault("batch-of-large-maps", "warning", cures=[])

# Late failures
SLICED_MATMUL = _fault("sliced-matmul", "unknown", cures=["barrier"])
DEAD_NODE = _fault("dead-node", "fails", cures=[])
UNLOADABLE_ATTRIBUTE = _fault(
    "unloadable-attribute",
    "fails",
    cures=["resize-plainly", "resize-as-box-filter", "resize-as-average", "resize-by-axis", "drop-empty-attributes"],
)
NO_CPU_KERNEL = _fault("no-cpu-kernel", "fails", cures=[])
SHARED_RESHAPE = _fault("shared-reshape", "fails", cures=["barrier"])
DEPTHWISE_FOLD_CRASH = _fault("depthwise-fold-crash", "fails", cures=["barrier"])
FUSED_TENSOR_READER = _fault("fused-tensor-reader", "fails", cures=["barrier"])
NO_OP_OUTPUT = _fault("no-op-output", "fails", cures=["barrier"])
LOGIT_AFTER_CONV = _fault("logit-after-conv", "fails", cures=["barrier"])
SHARED_SLICE = _fault("shared-slice", "fails", cures=["barrier"])
EMPTY_TENSOR = _fault("empty-tensor", "fails", cures=["pad-from-supported"])
PATTERN_CRASH = _fault("pattern-crash", "fails", cures=["fuse-layer-norm", "barrier"])
UNMERGED_QUANTIZER = _fault("unmerged-quantizer", "fails", cures=["share-quantizer"])
COPIED_DEQUANTIZER = _fault("copied-dequantizer", "fails", cures=["spread-dequantizer"])
MATMUL_CLIP = _fault("matmul-clip", "fails", cures=["barrier"])
UNLISTED_OUTPUT = _fault("unlisted-output", "fails", cures=["copy-outputs"])
LOST_OUTPUT = _fault("lost-output", "wrong", cures=["plain-transposes", "barrier"])

# Silent faults of the merges
SHARED_WEIGHTED_SUM = _fault("shared-weighted-sum", "wrong", cures=["barrier"])
BATCHED_BLOCKS = _fault("batched-blocks", "wrong", cures=["blocks-as-transpose"])
LARGE_BATCH = _fault("large-batch", "wrong", cures=["batch-as-channels", "batch-in-parts"])
MOVED_INPUT_BATCH = _fault("moved-input-batch", "wrong", cures=["barrier-after-input"])
DROPPED_SCALE = _fault("dropped-scale", "wrong", cures=[])
REPLACED_CLAMP = _fault("replaced-clamp", "wrong", cures=["clamp-between-quantizers", "barrier"])
INTEGER_INPUT = _fault("integer-input", "wrong", cures=[])
CARRIED_OVER_CROP = _fault("carried-over-crop", "wrong", cures=["pad-from-supported"])
SPLIT_OUTPUT = _fault("split-output", "wrong", cures=["barrier"])
BATCH_SLOT_RESHAPE = _fault("batch-slot-reshape", "wrong", cures=["clear-batch-slot"])
SHARED_TRANSPOSE = _fault("shared-transpose", "wrong", cures=["barrier"])
PATCH_ACTIVATION = _fault("patch-activation", "wrong", cures=["barrier"])
PATCH_WITHOUT_BIAS = _fault("patch-without-bias", "wrong", cures=["patch-bias"])
BATCH_OF_VECTORS = _fault("batch-of-vectors", "wrong", cures=["batch-ahead-of-channels"])
GEMM_ACTIVATION = _fault("gemm-activation", "wrong", cures=["barrier"])
RELU_REPLACES_ACTIVATION = _fault("relu-replaces-activation", "wrong", cures=["barrier"])
SHIFT_BEFORE_PADDED_CONV = _fault("shift-before-padded-conv", "wrong", cures=["barrier"])
SCALE_BEFORE_GROUPED_CONV = _fault("scale-before-grouped-conv", "wrong", cures=["barrier"])
PAD_MERGE = _fault("pad-merge", "wrong", cures=["barrier"])
AVERAGE_AS_GLOBAL = _fault("average-as-global", "wrong", cures=["average-from-supported"])
FALSE_PATTERN = _fault("false-pattern", "wrong", cures=["fuse-layer-norm", "space-to-depth", "plain-slices", "barrier"])
SCALE_THROUGH_CONCAT = _fault("scale-through-concat", "wrong", cures=["barrier"])
POOLED_CONV = _fault("pooled-conv", "wrong", cures=["barrier"])
NO_OP_ACTIVATION = _fault("no-op-activation", "wrong", cures=["barrier"])
FALSE_SHAPE = _fault("false-shape", "wrong", cures=["reshape-after-reduction"])
COLUMN_AS_ROW = _fault("column-as-row", "wrong", cures=["reduce-from-supported", "one-reshape", "barrier"])
SCALE_BEFORE_LOGIT = _fault("scale-before-logit", "wrong", cures=["barrier"])
DROPPED_FLATTEN = _fault("dropped-flatten", "wrong", cures=["one-reshape", "barrier"])
DROPPED_OPERAND = _fault("dropped-operand", "wrong", cures=["two-at-a-time", "expand-prelu"])

# Silent faults that TI's reference kernels show. The device's kernels are closed, and may differ.
SHIFTED_WINDOW = _fault(
    "shifted-window",
    "wrong",
    cures=[
        "conv-from-supported",
        "max-pool-chain",
        "average-from-supported",
        "rebuild-conv",
        "chain-max-pools",
        "rebuild-average",
        "square-kernel",
        "pad-before-pool",
    ],
)
AVERAGE_DIVISOR = _fault("average-divisor", "wrong", cures=["average-from-supported", "rebuild-average"])
PADDED_MATMUL = _fault("padded-matmul", "wrong", cures=["barrier"])
PADDED_NORMALIZATION = _fault("padded-normalization", "wrong", cures=["barrier"])
OVERRUN_CONV = _fault("overrun-conv", "unknown", cures=["barrier", "conv-from-supported"])

# TFLite's delegate
DYNAMIC_TENSOR = _fault("dynamic-tensor", "fails", cures=[])
UNLOADABLE_OPERATOR = _fault("unloadable-operator", "fails", cures=[])
SPLIT_HEADS = _fault("split-heads", "fails", cures=[])

# The reader of frozen TensorFlow graphs
GRAPH_FORM = _fault("graph-form", "fails", cures=[])
UNFROZEN_MODEL = _fault("unfrozen-model", "fails", cures=[])
UNREAD_CONSTANT = _fault("unread-constant", "fails", cures=[])
BYPASSED_OPERATOR = _fault(
    "bypassed-operator", "fails", cures=["older-name", "constant-arithmetic", "sub-to-add", "two-relus", "flat-reshape"]
)
CONSTANT_OPERAND = _fault("constant-operand", "fails", cures=["constant-arithmetic"])

# Failures under the options and the calibration that fixed point needs
REPEATED_OUTPUT = _fault("repeated-output", "fails", cures=["copy-outputs"])
SHARED_INPUT = _fault("shared-input", "fails", cures=[])

# Right in float and wrong in fixed point. `quantization.hazards` reports these.
UNSIGNED_NORM = _fault("unsigned-norm", "wrong", cures=["signed-norm-input"])
UNAPPLIED_CLIP = _fault("unapplied-clip", "wrong", cures=["clip-from-zero"])
WIDE_CLIP = _fault("wide-clip", "wrong", cures=["drop-wide-bound"])
CLIPPED_WEIGHTS = _fault("clipped-weights", "wrong", cures=[])
LARGE_CONSTANT = _fault("large-constant", "wrong", cures=["small-mask"])
CUT_BIAS = _fault("cut-bias", "wrong", cures=["bias-as-tensor"])
UNAPPLIED_CLIP_ON_SUM = _fault("unapplied-clip-on-sum", "wrong", cures=["barrier"])
COARSE_RECIPROCAL = _fault("coarse-reciprocal", "wrong", cures=["multiply-by-inverse"])
INFINITE_RESULT = _fault("infinite-result", "wrong", cures=[])
TINY_CONSTANT = _fault("tiny-constant", "wrong", cures=["larger-guard"])
UNEVEN_CONCAT = _fault("uneven-concat", "wrong", cures=[])
POOL_GAIN = _fault("pool-gain", "wrong", cures=["pool-in-steps", "shrink-global-pool"])
STRAIGHTENED_FLOOR = _fault("straightened-floor", "wrong", cures=[])
SCATTER_SCALES = _fault("scatter-scales", "wrong", cures=["canvas-with-scale"])
TOP_K_RANGE = _fault("top-k-range", "wrong", cures=["own-layer-for-top-k"])
SKIPPED_TABLE = _fault("skipped-table", "wrong", cures=[])
POOL_WIDTHS = _fault("pool-widths", "fails", cures=[])
CAPPED_SOFTMAX = _fault("capped-softmax", "warning", cures=[])
UNEVEN_WEIGHTS = _fault("uneven-weights", "warning", cures=[])
PREQUANTIZED_DEPTHWISE = _fault("prequantized-depthwise", "warning", cures=[])
DROPPED_SIGN = _fault("dropped-sign", "wrong", cures=["uint8-quantizer"])
MISSING_RANGE = _fault("missing-range", "wrong", cures=[])
OUTSIZED_BIAS = _fault("outsized-bias", "wrong", cures=["saturated-channels"])
LOPSIDED_QUANTIZER = _fault("lopsided-quantizer", "warning", cures=[])
LOST_INDICES = _fault("lost-indices", "wrong", cures=["index-as-product"])
COARSE_COORDINATES = _fault("coarse-coordinates", "warning", cures=[])
