"""`tidlcheck verify`"""

import argparse

import tidlcheck
from tidlcheck.cli.common import FINDINGS, PASSED, add_force_argument, add_target_arguments, settings_from
from tidlcheck.cli.output import Destination
from tidlcheck.cli.simulate import staged_progress
from tidlcheck.cli.values import (
    FRAME_SOURCES,
    add_input_shape_argument,
    add_preprocessing_arguments,
    input_shapes_from,
)
from tidlcheck.keywords import FrameKeywords, pick

_BACKENDS = "onnxruntime (default), onnxruntime-optimized or tvm for ONNX; litert; tensorflow"
_FORMATS = ("text", "json", "html")
_KEYWORDS = (
    *("reference_backend", "candidate_backend", "data", "images", "seed", "save_inputs", "force"),
    *("precision", "tolerance", "min_snr", "indices", "any_layout", "layers", "layer_info", "raw_dtype", "calibration"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "reference",
        metavar="REFERENCE",
        help="a model; saved results (.npy, .npz, a bare .bin, or a folder of them); or a folder of TIDL's traces",
    )
    add("candidate", metavar="CANDIDATE", help="likewise")
    add("--format", choices=_FORMATS, help="default: by the suffix of -o, or text")
    add("-o", "--output", metavar="FILE", help="write the report to this file, and print only its text")
    add("-v", "--verbose", action="store_true", help="list every output and every layer")
    add_force_argument(parser)

    add = parser.add_argument_group("the two sides").add_argument
    add("--reference-backend", metavar="NAME", help=_BACKENDS)
    add("--candidate-backend", "--backend", metavar="NAME", help="likewise")
    add("--layer-info", action="append", default=[], metavar="PATH", help="TIDL's layer_info.txt, or its artefacts")
    add("--raw-dtype", type=str.lower, metavar="TYPE", help="the type of bare buffers (default: told by their size)")

    add = parser.add_argument_group("inputs (default: those saved with the results, or else seeded)").add_argument
    add("--data", action="append", metavar="PATH", help=FRAME_SOURCES)
    add(
        "--image",
        dest="images",
        action="append",
        default=[],
        metavar="PATH",
        help="the same as --data; give one of the two",
    )
    add("--seed", type=int, default=0, help="default: 0")
    add("--save-inputs", metavar="FILE", help="write what is fed, as .npz, .npy or a bare .bin")
    add_input_shape_argument(parser)
    add_preprocessing_arguments(parser)

    add = parser.add_argument_group(
        "quantization (the target and the importer's options apply only to this)"
    ).add_argument
    add(
        "--calibration",
        action="append",
        metavar="PATH",
        help="the frames with which the model was compiled, to tell quantization loss from other faults",
    )

    add = parser.add_argument_group("what counts as a match").add_argument
    add("--precision", type=str.lower, choices=("float", "16", "8"), help="default: that of the coarser side")
    add("--tolerance", type=float, metavar="SHARE", help="the largest error, as a share of the reference's scale")
    add("--min-snr", type=float, metavar="DB", help="the least signal-to-noise ratio")
    add("--indices", action="append", default=[], metavar="OUTPUT", help="compare this output as indices")
    add("--any-layout", action="store_true", help="accept outputs in NHWC for NCHW, and with other axes of size 1")
    add("--layers", action=argparse.BooleanOptionalAction, help="default: wherever a model shares inner tensors")
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.verify import verify
    from tidlcheck.render.verify import render_comparison, render_comparison_json

    keywords = {name: getattr(args, name) for name in _KEYWORDS} | pick(FrameKeywords, vars(args))
    sources = [*(args.data or ()), *args.images, *(args.calibration or ())]
    inputs = [args.reference, args.candidate, *filter(None, [args.save_inputs]), *args.layer_info]
    if args.calibration:
        inputs += settings_from(args).sources
    destination = Destination(args.format, args.output, inputs, _FORMATS, force=args.force)
    if destination.path is not None:
        from tidlcheck.frames.files import files_behind

        destination.protect(files_behind(sources))
        destination.protect_external_data([args.reference, args.candidate])
    shapes = input_shapes_from(args)
    with staged_progress(f"comparing {args.candidate} with {args.reference}") as report:
        result = verify(args.reference, args.candidate, input_shapes=shapes, progress=report, **keywords)
    destination.deliver(
        render_comparison(result, args.verbose),
        json=lambda: render_comparison_json(result),
        html=lambda: tidlcheck.html_comparison(result),
    )
    return PASSED if result.matches else FINDINGS
