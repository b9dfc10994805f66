"""`tidlcheck verify`"""

import argparse

from tidlcheck.cli.common import FINDINGS, PASSED
from tidlcheck.cli.output import Destination
from tidlcheck.cli.terminal import progress, show
from tidlcheck.cli.values import add_input_shape_argument, input_shapes_from, numbers
from tidlcheck.errors import SettingsError

_BACKENDS = "onnxruntime (default), onnxruntime-optimized or tvm for ONNX; litert; tensorflow"
_FORMATS = ("text", "json", "html")
_KEYWORDS = (
    *("reference_backend", "candidate_backend", "data", "images", "mean", "bgr", "resize", "seed", "save_inputs"),
    *("precision", "tolerance", "min_snr", "indices", "any_layout", "layers", "layer_info", "raw_dtype"),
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

    add = parser.add_argument_group("the two sides").add_argument
    add("--reference-backend", metavar="NAME", help=_BACKENDS)
    add("--candidate-backend", "--backend", metavar="NAME", help="likewise")
    add("--layer-info", action="append", default=[], metavar="PATH", help="TIDL's layer_info.txt, or its artefacts")
    add("--raw-dtype", type=str.lower, metavar="TYPE", help="the type of bare buffers (default: told by their size)")

    add = parser.add_argument_group("inputs (default: those saved with the results, or else seeded)").add_argument
    add("--data", metavar="FILE", help="a .npy, .npz or bare .bin file, fed as it is")
    add("--image", dest="images", action="append", default=[], metavar="FILE", help="repeat for more samples")
    add("--mean", type=numbers, default=(0.0,), metavar="M,...", help="an image is fed as (pixel - mean) x scale")
    add("--scale", type=numbers, metavar="S,...", help="such as 1/255; pixels run from 0 to 255")
    add("--std", type=numbers, metavar="D,...", help="divide by this, in place of --scale")
    add("--bgr", action="store_true", help="feed blue first; --mean and --scale are then in that order")
    add("--resize", type=str.lower, choices=("stretch", "crop", "letterbox"), default="stretch")
    add("--seed", type=int, default=0, help="default: 0")
    add("--save-inputs", metavar="FILE", help="write what is fed, as .npz, .npy or a bare .bin")
    add_input_shape_argument(parser)

    add = parser.add_argument_group("what counts as a match").add_argument
    add("--precision", type=str.lower, choices=("float", "16", "8"), help="default: that of the coarser side")
    add("--tolerance", type=float, metavar="SHARE", help="the largest error, as a share of the reference's scale")
    add("--min-snr", type=float, metavar="DB", help="the least signal-to-noise ratio")
    add("--indices", action="append", default=[], metavar="OUTPUT", help="compare this output as indices")
    add("--any-layout", action="store_true", help="accept outputs in NHWC for NCHW, and with other axes of size 1")
    add("--layers", action=argparse.BooleanOptionalAction, help="default: wherever a model shares inner tensors")


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.verify import verify
    from tidlcheck.render.verify import render_comparison, render_comparison_json

    if args.std and (args.scale or not all(args.std)):
        raise SettingsError("give either --scale or --std, and no 0")
    scale = args.scale or [1 / std for std in args.std or (1.0,)]
    keywords = {name: getattr(args, name) for name in _KEYWORDS}
    files = (args.reference, args.candidate, args.data, args.save_inputs, *args.images, *args.layer_info)
    destination = Destination(args.format, args.output, filter(None, files), _FORMATS)
    with progress(f"comparing {args.candidate} with {args.reference}"):
        result = verify(args.reference, args.candidate, scale=scale, input_shapes=input_shapes_from(args), **keywords)
    text = render_comparison(result, args.verbose)
    if destination.path is not None:
        show(text)
    if destination.format == "html":
        from tidlcheck.api.pages import html_comparison

        with progress("drawing the page"):
            page = html_comparison(result)
        destination.write(page)
    else:
        destination.write(render_comparison_json(result) if destination.format == "json" else text)
    return PASSED if result.matches else FINDINGS
