"""A real sshd on loopback, QEMU, and a stand-in for adb.

`make devices` also builds with zig for each ABI, which takes a minute for each the first time.
"""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.deploy.lists import (
    IMAGE,
    IMAGE_KEYS,
    LOOKUP_KEYS,
    brought_back,
    column,
    scores_of,
    write_list,
)
from tests.deploying.models import convolutional, parse

pytestmark = pytest.mark.peers
with_zig = pytest.mark.skipif("REFCOMP_TEST_ZIG" not in os.environ, reason="run by `make devices`")

FILES = "model_graph_format: file\nmodel_data_format: file\n"
AARCH64 = ("--cc", "arm64-v8a=aarch64-linux-gnu-gcc")


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    """The address of a server that lets this user in with a key made for the test."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    Path("known").write_text(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    Path("sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nPasswordAuthentication no\nUsePAM no\n"
        f"SetEnv HOME={tmp_path} XDG_CACHE_HOME={tmp_path}\nKexAlgorithms curve25519-sha256\n"
    )
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # Debian's service would make it
    options = ["-F", "none", "-i", f"{tmp_path}/user", f"-oUserKnownHostsFile={tmp_path}/known"]
    monkeypatch.setenv("REFCOMP_SSH", shlex.join(["ssh", *options]))
    words = [shutil.which("sshd") or "/usr/sbin/sshd", "-D", "-f", "sshd.conf", "-E", "sshd.log"]
    server, log = subprocess.Popen(words), Path("sshd.log")
    try:
        while not (log.exists() and "listening" in log.read_text()):
            assert server.poll() is None, log.read_text()
            time.sleep(0.02)
        yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def test_over_ssh_names_stay_text_and_only_what_changed_is_copied(command, ssh, tmp_path):
    name = "../a b; echo $(id) `id` 'c' \"d\" */ é"
    quoted = "'{}'".format(name.replace("'", "''"))
    write_list({quoted: IMAGE_KEYS + "runtime: cpu+gpu"}, FILES)
    remote = tmp_path / "the device's $HOME"
    words = "deploy", "models.yml", "-o", "the build", "--validate", "--device", f"{ssh}{remote}"
    status, printed = command(*words)
    assert status == 0, printed
    assert column(printed, "result") == {f"{name} host {r}": "passed" for r in ("cpu", "gpu")}
    scores = np.load(next(Path("the build/fleet/outputs/host").glob("*.gpu.outputs.npz")))["scores"]
    np.testing.assert_array_equal(scores, scores_of(IMAGE))

    copies = {path: path.stat().st_ino for path in (remote / "fleet/host").iterdir()}
    (damaged := next(path for path in copies if path.suffix == ".data")).write_bytes(b"")
    assert command(*words)[0] == 0
    assert len(copies) == 5 and [p for p in copies if p.stat().st_ino != copies[p]] == [damaged]


def test_tuning_over_ssh_keeps_records_under_the_devices_name(command, ssh, tmp_path):
    graph = "net (float[32, 64] x, float[64, 64] w) => (float[32, 64] y) { y = MatMul(x, w) }"
    onnx.save(parse(graph), "product.onnx")
    write_list({"product": "model_file_path: product.onnx"})
    device = f"{ssh}{tmp_path}/device"
    status, printed = command("deploy", "models.yml", "--tune", "--trials", 1, "--device", device)
    (records,) = Path("build/fleet/tuning/host").glob("ssh-*127.0.0.1*/product.cpu.records")
    assert status == 0 and '"error": ""' in records.read_text(), printed


def test_an_unreachable_device_gets_one_message_and_the_library_is_built(command):
    write_list({"image": IMAGE_KEYS, "lookup": LOOKUP_KEYS})
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        device = f"ssh://127.0.0.1:{silent.getsockname()[1]}"
        status, printed = command("deploy", "models.yml", "--device", device)
    assert status == 2 and printed.count("refcomp:") == 1
    assert f"line 3, model image; line 12, model lookup: cannot reach {device}: " in printed
    assert Path("build/fleet/host/libfleet.a").exists()


@pytest.mark.parametrize("device", ["ssh://-oOption=x", "ssh://", "adb://-d", "adb://a b", "phone"])
def test_a_device_that_is_not_well_formed_is_refused_at_once(command, device):
    write_list({"image": IMAGE_KEYS})
    status, printed = command("deploy", "models.yml", "--device", device)
    assert status == 2 and "cannot read the device" in printed and not Path("build").exists()


def test_under_qemu_with_the_users_compiler(command):
    models = {"both": IMAGE_KEYS + "runtime: cpu+gpu", "lookup": LOOKUP_KEYS}
    write_list(models, "target_abis: [arm64-v8a]\n")
    status, printed = command("deploy", "models.yml", "--validate", *AARCH64)
    results = ["passed", "not run: QEMU has no GPU", "passed"]
    assert status == 0 and [*column(printed, "result").values()] == results, printed
    assert (brought_back("both.cpu.outputs", "arm64-v8a")["scores"] == scores_of(IMAGE)).all()

    write_list({"both": IMAGE_KEYS + "runtime: gpu"}, "target_abis: [arm64-v8a]\n")
    status, printed = command("deploy", "models.yml", "--validate", *AARCH64)
    assert status == 2 and "line 13, model both: QEMU has no GPU" in printed
    status, printed = command("deploy", "models.yml", "--device", "host", *AARCH64)
    assert status == 2 and "line 2, model both: host runs none of the ABIs arm64-v8a" in printed


def test_a_stand_in_for_adb_and_the_ndk(command, tmp_path, monkeypatch):
    """Its phone is a folder, whose programs run under QEMU."""
    programs = {
        "bin/adb": f"""#!{sys.executable}
import os, re, sys
if sys.argv[1:5] != ["-s", "phone-1", "shell", "-T"]:
    sys.exit(f"adb: device '{{sys.argv[2]}}' not found")
line = re.sub("^/data", "qemu-aarch64 /data", sys.argv[5])
os.execvp("sh", ["sh", "-c", line.replace("/data/local/tmp", "phone")])""",
        "bin/getprop": "#!/bin/sh\necho arm64-v8a",
        "ndk/toolchains/llvm/prebuilt/any/bin/aarch64-linux-android24-clang": "#!/bin/sh\n"
        'case "$*" in *-shared*) ;; *) set -- -static "$@";; esac; aarch64-linux-gnu-gcc "$@"',
    }
    for name, text in programs.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "ndk"))
    write_list({"image": IMAGE_KEYS}, f"target_abis: [host, arm64-v8a]\n{FILES}")
    status, printed = command("deploy", "models.yml", "--validate", "--device", "adb://phone-1")
    assert status == 0 and [*column(printed, "result").values()] == ["built", "passed"], printed
    assert Path("phone/refcomp/fleet/arm64-v8a/image.cpu.data").exists()
    status, printed = command("deploy", "models.yml", "--device", "adb://phone-2")
    assert status == 2 and "cannot reach adb://phone-2: adb: device 'phone-2' not found" in printed


def test_a_model_that_never_ends_is_stopped(command):
    graph = """net (float[1] x) => (float[1] y) <int64 turns = {4000000000000}, bool on = {1}> {
        y = Loop (turns, on, x) <body = turn (int64 n, bool c, float[1] a) => (bool d, float[1] b) {
            d = Identity(c)
            b = Cos(a)
        }>
    }"""
    onnx.save(parse(graph), "endless.onnx")
    write_list({"endless": "model_file_path: endless.onnx"})
    status, printed = command("deploy", "models.yml", "--device", "host", "--timeout", 1)
    assert status == 2 and "model endless: it ran for over 1 seconds" in printed


@with_zig
@pytest.mark.parametrize("form", ["", FILES], ids=["code", "file"])
@pytest.mark.parametrize("abi", ["arm64-v8a", "armeabi-v7a", "riscv64", "hexagon"])
def test_with_zig_under_qemu(command, abi, form):
    onnx.save(convolutional(), "net.onnx")
    net = "model_file_path: net.onnx\ninput_tensors: x\ninput_shapes: 1,20,20,3"
    write_list({"net": net, "image": IMAGE_KEYS, "lookup": LOOKUP_KEYS}, form)
    words = "--target-abis", abi, "--validate", "--benchmark", "--tune", "--trials", 1
    status, printed = command("deploy", "models.yml", *words)
    assert status == 0 and [*column(printed, "result").values()] == ["passed"] * 3, printed
    np.testing.assert_array_equal(
        brought_back("image.cpu.outputs", abi)["scores"], scores_of(IMAGE)
    )


@with_zig
def test_with_zig_a_gpu_over_ssh(command, ssh, tmp_path):
    write_list({"image": IMAGE_KEYS + "runtime: gpu"}, "target_abis: [x86_64]\n")
    status, printed = command(
        "deploy", "models.yml", "--validate", "--device", f"{ssh}{tmp_path}/a"
    )
    assert status == 0 and column(printed, "result") == {"image x86_64 gpu": "passed"}, printed
