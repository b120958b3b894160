"""What to compile for: a kind of back end and, for native code, a CPU.

A target is written as in classic TVM: "numba", "llvm -mcpu=haswell", "llvm
-mtriple=aarch64-linux-gnu -mattr=+dotprod", "interp". With no options it means this machine.
"""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.lowering.target_kinds import KINDS, Traits, resolved
from refcomp.lowering.target_probe import fault_of
from refcomp.runtime import host
from refcomp.runtime.cpus import CPUS
from refcomp.runtime.devices.device import Device, Limits
from refcomp.runtime.formats.cpu_requirements import Requirements

_OPTIONS = ("mcpu", "mattr", "mtriple")
# Options of classic TVM that choose libraries or GPU models, and never change a result.
_IGNORED_OPTIONS = ("keys", "libs", "model", "device", "arch", "num-cores", "opt-level")

# The features that schedules ask about, each with those that it brings along.
_IMPLIED = {
    "sse4.2": ("sse2",),
    "avx": ("sse4.2",),
    "avx2": ("avx",),
    "fma": ("avx",),
    "f16c": ("avx",),
    "avxvnni": ("avx2",),
    "avx512f": ("avx2", "fma", "f16c"),
    **dict.fromkeys(("avx512bw", "avx512dq", "avx512vl", "avx512vnni"), ("avx512f",)),
    **dict.fromkeys(("avx512vbmi", "avx512bf16", "avx512fp16"), ("avx512bw",)),
    "sve2": ("sve",),
}
# Instructions for the system, cryptography and matrix tiles, which LLVM emits only on request.
_NEVER_USED = re.compile(
    r"amx-.*|v?aes|v?pclmul.*|sha.*|sm[34]|rd.*|xsave.*|fsgsbase|invpcid|cl(flushopt|wb|zero|demote)"
    r"|mwaitx|wbnoinvd|pku|shstk|sgx|rtm|waitpkg|serialize|tsxldtrk|uintr|enqcmd|movdir.*|ptwrite"
    r"|pconfig|hreset|(wide)?kl|prefetchi|avx512vp2intersect"
)
_FEATURES = frozenset(_IMPLIED).union(*CPUS.values())


@dataclass(frozen=True)
class Target:
    """A back end and a CPU. `features` holds LLVM's names, such as "+avx2" and "-avx512f"."""

    kind: str
    cpu: str
    features: tuple[str, ...]
    triple: str

    @staticmethod
    def parse(target: str | Target = "numba") -> Target:
        """The target that a string such as "llvm -mcpu=haswell" names."""
        return target if isinstance(target, Target) else _parse(str(target))

    @property
    def traits(self) -> Traits:
        """What its kind can do, and how it is built."""
        return KINDS[self.kind]

    def open_device(self) -> Device:
        """The device of a GPU's target, or UnsupportedError."""
        return resolved(self.traits.device)()

    @property
    def device(self) -> Device | None:
        """The device of a GPU's target, if there is one here."""
        with suppress(UnsupportedError):
            return self.open_device() if self.traits.is_gpu else None
        return None

    @property
    def processor(self) -> str:
        """The model of what its kernels run on."""
        return f"{self.kind} on {device.name}" if (device := self.device) else self.cpu

    @property
    def limits(self) -> Limits:
        """What a launch may have."""
        device = self.device if self.traits.has_own_limits else None
        return device.limits if device else Limits()

    @property
    def architecture(self) -> str:
        """The first part of the triple: "x86_64" or "aarch64"."""
        return host.architecture(self.triple)

    @property
    def enabled(self) -> frozenset[str]:
        """The features that code for this target may use, without their signs."""
        return _enabled(self)

    def has(self, feature: str) -> bool:
        """Whether the CPU has a feature, such as "avx2", "fma", "avx512vnni" or "neon"."""
        return feature in self.enabled

    @property
    def requirements(self) -> Requirements:
        """What a machine must have in order to run this target's code."""
        needed = sorted(name for name in self.enabled if not _NEVER_USED.fullmatch(name))
        if self.cpu not in CPUS and not set(self.features) >= set(host.features()):
            needed.append(f"what is known of {self.cpu}")  # which only that CPU will satisfy
        return Requirements(self.triple, self.cpu, tuple(needed))

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        """How many vector registers there are."""
        return 32 if self.has("avx512f") or self.has("neon") else 16

    @property
    def converts_halves(self) -> bool:
        """Whether its code has instructions that convert between float16 and float32."""
        return self.traits.uses_llvm and (self.has("f16c") or self.architecture == "aarch64")

    @property
    def l1_bytes(self) -> int:
        """The size of a core's first data cache."""
        return self._cache_bytes(1, usual=32 << 10)

    @property
    def l2_bytes(self) -> int:
        """The size of the second cache."""
        return self._cache_bytes(2, usual=512 << 10)

    @property
    def l3_bytes(self) -> int:
        """The size of the cache that the cores share."""
        return self._cache_bytes(3, usual=8 << 20)

    def _cache_bytes(self, level: int, usual: int) -> int:
        return host.cache_bytes().get(level, usual) if self.cpu == host.cpu() else usual

    @property
    def runs_here(self) -> bool:
        """Whether this machine is known to have all that code for this target may use."""
        native = _parse("numba")
        known = self.cpu in CPUS or self.cpu == native.cpu
        is_alike = host.platform_of(self.triple) == host.platform_of(native.triple)
        return known and is_alike and self.enabled <= native.enabled

    def check(self) -> None:
        """Raise ArgumentError unless LLVM can compile for this target."""
        is_spelt = all(f[1:] in _FEATURES or f in host.features() for f in self.features)
        if is_spelt and self.triple == host.triple() and self.runs_here:
            return
        if fault := fault_of(self.triple, self.cpu, self.features):
            raise ArgumentError(f"cannot compile for this target: {fault}")

    def for_host(self) -> Target:
        """This target if this machine can run its code; otherwise, with a warning, the host."""
        if self.traits.is_gpu:
            return self
        native = replace(_parse("numba"), kind=self.kind)
        if self.runs_here:
            return replace(self, triple=native.triple)
        warnings.warn(
            f"this machine ({native.cpu}) may not run code for {self}; building for it instead",
            stacklevel=3,
        )
        return native

    def __str__(self) -> str:
        native = _parse("numba")
        options = [self.kind]
        if self.triple != native.triple:
            options.append(f"-mtriple={self.triple}")
        if (self.cpu, self.features) != (native.cpu, native.features):
            options.append(f"-mcpu={self.cpu}")
            options += [f"-mattr={','.join(self.features)}"] if self.features else []
        return " ".join(options)


@cache
def _parse(text: str) -> Target:
    kind, *words = text.split() or [""]
    kind = "numba" if kind == "llvm" else kind
    if kind not in KINDS:
        raise ArgumentError(f"unknown target {text!r}; the targets are {', '.join(KINDS)} and llvm")
    options = {}
    for word in (word for word in words if word.lstrip("-") != "system-lib"):
        option = re.fullmatch(r"--?([\w-]+)=([\w.,+-]+)", word)
        if not option or option[1] not in _OPTIONS + _IGNORED_OPTIONS:
            raise ArgumentError(
                f"cannot read {word!r} in the target {text!r}; "
                "the options are -mcpu=NAME, -mattr=+FEATURE,-FEATURE and -mtriple=TRIPLE"
            )
        options[option[1]] = option[2]
    triple = _as_llvm_spells(options.get("mtriple", host.triple()))
    named = [name for name in options.get("mattr", "").split(",") if name]
    features = tuple(name if name[0] in "+-" else f"+{name}" for name in named)
    if {"-sse", "-sse2", "-64bit"}.intersection(features):  # LLVM would end the process
        raise ArgumentError(f"the target {text!r} removes a feature that all x86-64 code needs")
    cpu = options.get("mcpu", "generic" if "mtriple" in options else "native")
    if (traits := KINDS[kind]).is_gpu:
        cpu = options.get("arch", cpu)
    is_native = cpu == "native"
    target = Target(
        kind, host.cpu() if is_native else cpu, host.features() * is_native + features, triple
    )
    # A name that is only of the wrong architecture still builds for this machine, with a warning.
    is_spelt = all(feature[1:] in _FEATURES for feature in features) and (is_native or cpu in CPUS)
    if traits.uses_llvm and not (is_spelt and triple in _usual_triples()):
        target.check()
    elif traits.is_native and not is_spelt and (fault := fault_of(triple, target.cpu, features)):
        warnings.warn(f"{fault}. The C compiler may still take this target", stacklevel=1)
    return target


def _as_llvm_spells(triple: str) -> str:
    """LLVM seeks the system in the third part, and takes "x86_64-windows-gnu" for a Unix."""
    architecture, *rest = triple.split("-")
    match host.system_of(triple):
        case "windows" if not "".join(rest[1:]).startswith("windows"):
            is_mingw = "gnu" in triple or "mingw" in triple
            return f"{architecture}-pc-windows-{'gnu' if is_mingw else 'msvc'}"
        case "macos" if rest[0] != "apple":
            return f"{architecture}-apple-{next(p for p in rest if host.system_of(p) == 'macos')}"
    return triple


def _usual_triples() -> tuple[str, ...]:
    return host.triple(), "x86_64-linux-gnu", "aarch64-linux-gnu"


@cache
def _enabled(target: Target) -> frozenset[str]:
    """As in LLVM: a feature brings those beneath it, and its removal takes those above it."""
    baseline = {"x86_64": {"sse2"}, "aarch64": {"neon"}}.get(target.architecture, set())
    enabled = baseline.union(*map(_beneath, CPUS.get(target.cpu, ())))
    for feature in target.features:
        if feature[0] == "+":
            enabled |= _beneath(feature[1:])
        else:
            enabled = {name for name in enabled if feature[1:] not in _beneath(name)}
    return frozenset(enabled)


def _beneath(feature: str) -> set[str]:
    return {feature}.union(*map(_beneath, _IMPLIED.get(feature, ())))
