"""The node cases that do not pass: each cause, with a pattern for the names that it covers."""

import re

# These raise UnsupportedError.
REFUSED = {
    "strings": r"equal_string.*|regex_full_match_.*|string_(concat|split).*|strnormalizer_.*",
    "the domain ai.onnx.ml": r"ai_onnx_ml_.*",
    "ImageDecoder": r"image_decoder_.*",
}

# These expect particular values where the standard allows any. The other elements are compared.
OPEN = {
    "NumPy's own random numbers": r"bernoulli.*|training_dropout(_default)?(_mask)?",
    "floats out of the range of 2 or 4 bits, as the installed ml_dtypes casts them": (
        r"cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?"
    ),
}

# These run, and give the right answer by the specification, which the case does not expect.
UNREACHABLE = {
    "the graph's ReduceSum gives 1 + tiny in a type that rounds it to 1, and the case expects the "
    "logarithm of the exact sum. Only a back end that computes in a wider type can pass": (
        r"logsoftmax_small_log_probability_.*_expanded(_ver18)?"
    ),
    "the case expects 1.9e-7, the rounding error of NumPy's FFT, where the exact result is 0": (
        r"dft_inverse(_opset19)?"
    ),
    "the case counts the taps that ceil_mode puts past the pads as padding": (
        r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ),
}


def expected_verdict(name):
    """What the case of this name should give: "pass", "open", "unsupported" or "wrong"."""
    for verdict, causes in (("unsupported", REFUSED), ("open", OPEN), ("wrong", UNREACHABLE)):
        if any(re.fullmatch(f"test_({pattern})", name) for pattern in causes.values()):
            return verdict
    return "pass"
