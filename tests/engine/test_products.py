"""The compiled matrix product, for each instruction set and each of its ways."""

import itertools
import platform
import random
import subprocess
import sys

import pytest
import torch
from compiling import assert_matches_torch, compiled, strided

from runner.engine.cpu.cache import prelude

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("target", ["", "-march=x86-64-v3", "-march=x86-64"])
def test_products_of_any_shape_and_layout_match_torch(target, monkeypatch):
    if target and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("needs an x86 processor with AVX2")
    monkeypatch.setenv("CXX", f"g++ {target}")
    rng, cases = random.Random(target), []
    torch.manual_seed(0)
    for number in range(24):
        m, n, k = (rng.choice([1, 2, 3, 7, 16, 17, 33, 64, 70, 130]) for _ in range(3))
        k, m = rng.choice([k, k, k, 300, 600]), rng.choice([m, m, m, 300, 600])
        batch = rng.choice([(), (), (2,)])
        bias = strided(rng, *rng.choice([(n,), (m, 1), (m, n), (1,)]))
        function = rng.choice([torch.baddbmm if batch else torch.addmm, lambda _, a, b: a @ b])
        args = [bias, strided(rng, *batch, m, k), strided(rng, *batch, k, n)]
        cases.append((f"{number}: {m} {n} {k}", lambda *args, f=function: [f(*args)], args))
    assert_matches_torch(cases, rtol=1e-4, atol=2e-4)


def sparse_products():
    """Products wide enough to leave out zeros, with none, some or all of the left side zero."""
    rng, cases = random.Random(0), []
    torch.manual_seed(0)
    shapes = [(64, 128, 128), (256, 256, 256), (80, 200, 400), (320, 130, 144)]
    for (m, n, k), share in itertools.product(shapes, [0, 0.2, 0.5, 1]):
        bias, a, b = strided(rng, n), strided(rng, m, k), strided(rng, k, n)
        a *= torch.rand(m, k) < share
        a[m // 2] = 0
        cases.append((bias, a, b))
    bias, a, b = cases[5]
    cases.append((bias, torch.cat([a[:-64], torch.randn(64, 256)]), b))  # too full, found late
    for special, side in itertools.product([torch.nan, torch.inf], [1, 2]):
        spoiled = [tensor.clone() for tensor in cases[5]]
        spoiled[side][140, 170] = special
        cases.append(spoiled)
    return cases


@pytest.mark.parametrize("target", ["-march=native", "-march=x86-64-v3"])
def test_leaving_out_zeros_changes_no_product(target, monkeypatch):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("needs an x86 processor with AVX2")
    cases = sparse_products()

    def products(options):
        monkeypatch.setenv("CXX", f"g++ {target} {options}")
        outs = [torch.empty(len(a), b.shape[1]) for _, a, b in cases]

        def run_all():
            for out, args in zip(outs, cases, strict=True):
                out.copy_(torch.addmm(*args))

        run = compiled(run_all)
        for out in outs:
            out.zero_()
        run()
        return outs

    sparse, dense = products("-DSKIP_ZEROS=1"), products("-DSKIP_ZEROS=0")
    torch.testing.assert_close(sparse, dense, rtol=0, atol=0, equal_nan=True)
    expected = [torch.addmm(*args) for args in cases]
    torch.testing.assert_close(sparse, expected, rtol=1e-4, atol=2e-4, equal_nan=True)


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="reads x86")
@pytest.mark.parametrize("processor", ["haswell", "znver2", "icelake-server"])
def test_a_product_keeps_its_sums_in_registers(processor):
    """With them on the stack, wide networks train at less than half the speed."""
    source = prelude() + "void product(Matrix<256, 1> c, Matrix<256, 1> a, Matrix<256, 1> b) {"
    source += "  matmul<256, 256, 256>(c, a, b, NoBias{}); }"
    command = f"g++ -std=c++17 -O2 -ffp-contract=fast -march={processor} -S -x c++ - -o -"
    assembly = subprocess.check_output(command.split(), input=source, text=True)
    sums = [line for line in assembly.splitlines() if "vfmadd" in line]
    assert sums
    assert not [line for line in sums if "%rsp" in line or "%rbp" in line]
