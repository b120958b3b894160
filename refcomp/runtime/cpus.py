"""The features of well-known CPUs, in LLVM's names. llvmlite cannot list them for a CPU by name."""

_AVX2 = "avx2 fma f16c bmi bmi2"
_AVX512 = f"{_AVX2} avx512bw avx512dq avx512vl avx512cd"
_ICE_LAKE = f"{_AVX512} avx512vnni avx512vbmi"
CPUS = {
    cpu: tuple(features.split())
    for cpus, features in {
        "generic x86-64 core2 penryn": "",
        "x86-64-v2 nehalem corei7 westmere": "sse4.2",
        "sandybridge ivybridge corei7-avx core-avx-i": "avx",
        "x86-64-v3 haswell core-avx2 broadwell skylake": _AVX2,
        "znver1 znver2 znver3": f"{_AVX2} sse4a",
        "alderlake raptorlake meteorlake": f"{_AVX2} avxvnni",
        "x86-64-v4 skylake-avx512 skx": _AVX512,
        "cascadelake": f"{_AVX512} avx512vnni",
        "cooperlake": f"{_AVX512} avx512vnni avx512bf16",
        "icelake-client icelake-server tigerlake rocketlake": _ICE_LAKE,
        "sapphirerapids emeraldrapids graniterapids": f"{_ICE_LAKE} avx512bf16 avx512fp16 avxvnni",
        "znver4": f"{_ICE_LAKE} avx512bf16 sse4a",
        "znver5": f"{_ICE_LAKE} avx512bf16 sse4a avxvnni",
        "cortex-a53 cortex-a57 cortex-a72 cortex-a73": "neon",
        "cortex-a55 cortex-a76 cortex-a78 neoverse-n1 apple-m1": "neon dotprod",
        "apple-m2 apple-m3 apple-m4": "neon dotprod i8mm",
        "neoverse-v1": "neon dotprod i8mm sve",
        "neoverse-n2 neoverse-v2": "neon dotprod i8mm sve sve2",
    }.items()
    for cpu in cpus.split()
}
