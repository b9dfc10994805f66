"""The kinds of change that ONNX Runtime's optimiser makes."""

from enum import Enum

import msgspec

from tidlcheck.findings import Edge
from tidlcheck.graph import Node


class Kind(Enum):
    """The value completes "ONNX Runtime's optimiser ...", with {} for the node."""

    FOLD_CONSTANT = "folds {} into a constant"
    REMOVE_NO_OP = "removes {}"
    MERGE_EQUAL_NODES = "merges {} with an equal node"
    CONV_BATCH_NORM = "folds the BatchNormalization after {} into it"
    CONV_ADD = "folds the Add after {} into it"
    CONV_MUL = "folds the Mul after {} into it"
    RELU_CLIP = "fuses {} into the Clip after it"
    DIV_MUL = "fuses {} and the Mul after it into one Div"
    MATMUL_ADD = "fuses {} and the Add after it into a Gemm"
    GEMM_SUM = "makes the Sum after {} its bias"
    GEMM_TRANSPOSE = "fuses a Transpose into {}"
    MERGE_TRANSPOSES = "merges {} with the node after it"
    MOVE_TRANSPOSE = "moves {} past the nodes next to it"
    ACTIVATION_QUANTIZE = "drops {}, whose bounds the QuantizeLinear after it has too"
    MERGE_QUANTIZERS = "merges the two Q/DQ pairs around {}"
    INSERT_QUANTIZERS = "inserts a Q/DQ pair next to {}"


class OptimizerChange(msgspec.Struct, frozen=True):
    """One change, at a node of the model as it was given."""

    kind: Kind
    node: Node
    edge: Edge | None = None
    """The connection across which the change is made. A node that the optimiser leaves there prevents it."""

    def describe(self, place: Node | None = None) -> str:
        """In words, for a finding at the node `place`."""
        name = f"this {self.node.op}" if place is self.node else f"{self.node.op} '{self.node.label}'"
        return self.kind.value.format(name)
