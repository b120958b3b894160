"""The node cases that do not pass: each cause, with a pattern for the names that it covers."""

import re

# These raise UnsupportedError.
REFUSED = {
    "strings": r"equal_string.*|regex_full_match_.*|string_(concat|split).*|strnormalizer_.*",
    "the domain ai.onnx.ml": r"ai_onnx_ml_.*",
    "ImageDecoder": r"image_decoder_.*",
}

# These run, and give the right answer by the specification, which the case does not expect.
UNREACHABLE = {
    "the case expects NumPy's own random numbers": (
        r"bernoulli.*|training_dropout(_default)?(_mask)?"
    ),
    "the body computes log(1 + tiny), which is 0, but the case expects the unexpanded result": (
        r"logsoftmax_small_log_probability_.*_expanded(_ver18)?"
    ),
    "the case expects 1.9e-7, the rounding error of NumPy's FFT, where the exact result is 0": (
        r"dft_inverse(_opset19)?"
    ),
    "the case counts the taps that ceil_mode puts past the pads as padding": (
        r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ),
    "the case rounds to float16 inside Softmax, and allows less than the 2 ULP that this makes": (
        r"attention_4d_causal_fp16_expanded"
    ),
}


def expected_verdict(name):
    """What the case of this name should give: "pass", "unsupported" or "wrong"."""
    for verdict, causes in (("unsupported", REFUSED), ("wrong", UNREACHABLE)):
        if any(re.fullmatch(f"test_({pattern})", name) for pattern in causes.values()):
            return verdict
    return "pass"
