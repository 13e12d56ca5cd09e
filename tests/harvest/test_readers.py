import contextlib
import io
import random
import shutil
import subprocess
import sys

import pytest

from envpin.binary import fatbin
from envpin.binary.elf import Elf, Symbols, is_torch_symbol, uses_cxx11_abi
from envpin.binary.pe import Pe
from envpin.util.errors import CorruptError
from harvest import made


def served(mixes):
    data = b"".join(made.container(mix) * count for mix, count in mixes.items())
    cubin, ptx = fatbin.census(Elf(io.BytesIO(made.elf(fatbin=data)))).served()
    return " ".join(cubin), " ".join(ptx)


def test_elf_tables():
    data = made.elf(needed=["libc10.so"], imports=["a"], weak=["b"], exports=["c"], glibc="2.34")
    library = Elf(io.BytesIO(data))
    assert (library.needed(), library.symbols(), library.glibc()) == (["libc10.so"], ({"a"}, {"c"}), (2, 34))
    assert library.symbols(lambda name: name == "c") == (set(), {"c"})


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler that makes ELF")
def test_a_library_from_a_real_linker(tmp_path):
    code = ",".join(map(str, made.container("8.0 9.0a ptx:8.0")))
    (tmp_path / "k.c").write_text(f"""
        #include <stdio.h>
        __attribute__((section(".nv_fatbin"), aligned(8))) const unsigned char fat[] = {{{code}}};
        int theirs(void); __attribute__((weak)) int maybe(void);
        int ours(const char *s) {{ return theirs() + maybe() + puts(s); }}""")
    subprocess.run(["cc", "-shared", "-fPIC", "k.c", "-o", "k.so"], cwd=tmp_path, check=True)
    with (tmp_path / "k.so").open("rb") as stream:
        library = Elf(stream)
        assert {"theirs", "puts"} <= library.symbols().imports
        assert "maybe" not in library.symbols().imports
        assert "ours" in library.symbols().exports
        assert any(name.startswith("libc.") for name in library.needed())
        assert fatbin.census(library).served() == (["8.0", "9.0a"], ["8.0"])


def test_dll_tables():
    library = Pe(io.BytesIO(made.dll(needed=["cudart64_12.dll", "c10.dll"], fatbin=made.container("7.5 8.6"))))
    assert library.needed() == ["cudart64_12.dll", "c10.dll"]
    assert fatbin.census(library).served() == (["7.5", "8.6"], [])


@pytest.mark.parametrize(
    ("mixes", "expected"),
    [
        ({"7.5 8.0 10.0f 9.0a ptx:12.0": 3}, ("7.5 8.0 9.0a 10.0f", "12.0")),
        ({"7.0 8.0": 40, "5.2 ptx:5.2": 1, "7.0 8.0 9.0": 2}, ("7.0 8.0", "")),
        ({"7.5 8.0 9.0": 10, "8.0 ptx:8.0": 30, "12.0a": 20}, ("7.5 8.0 9.0", "")),
        ({"8.0": 20, "9.0": 18, "7.0": 1}, ("8.0 9.0", "")),
        ({}, ("", "")),
    ],
    ids=["suffixes", "a handful is not support", "special kernels are not support", "one file each", "none"],
)
def test_served_architectures(mixes, expected):
    assert served(mixes) == expected


def test_padding_between_containers_is_skipped():
    data = made.container("8.0", (7, 8)) + bytes(40_000) + made.container("ptx:9.0", (8, 4))
    census = fatbin.census(Elf(io.BytesIO(made.elf(fatbin=data))))
    assert (census.containers, census.ptx_isa) == ({"8.0": 1, "ptx:9.0": 1}, {"9.0": (8, 4)})


def test_a_container_that_overruns_its_section_is_corrupt():
    with pytest.raises(CorruptError):
        fatbin.census(Elf(io.BytesIO(made.elf(fatbin=made.container("8.0 9.0")[:-8]))))


@pytest.mark.parametrize("kind", [Elf, Pe])
def test_damage_raises_nothing_but_corrupt_error(kind):
    code = made.container("7.5 8.0 ptx:8.0") * 2
    good = made.elf(needed=["a"], imports=["b"], exports=["c"], fatbin=code, glibc="2.17")
    good = good if kind is Elf else made.dll(needed=["a.dll"], fatbin=code)
    chance, survived = random.Random(7), 0
    for _ in range(3000):
        data = bytearray(good[: chance.randrange(len(good))] if chance.random() < 0.1 else good)
        for _ in range(chance.randrange(1, 8) if data else 0):
            at, width = chance.randrange(len(data)), chance.choice([1, 2, 4, 8])
            data[at : at + width] = chance.choice([bytes(width), b"\xff" * width, chance.randbytes(width)])
        with contextlib.suppress(CorruptError):
            library = kind(io.BytesIO(data))
            library.needed()
            fatbin.census(library).served()
            if kind is Elf:
                library.symbols(), library.glibc()
            survived += 1
    assert 100 < survived < 2900


@pytest.mark.parametrize(
    ("name", "torch"),
    [
        ("_ZN2at4cuda24getCurrentCUDABlasHandleEv", True),
        ("_ZNK3c105Error4whatEv", True),
        ("_ZTVN5torch8autograd4NodeE", True),
        ("aoti_torch_get_dim", True),
        ("_ZNSt6vectorIN2at6TensorEE5clearEv", False),
        ("cudaLaunchKernel", False),
        ("PyErr_Clear", False),
    ],
)
def test_torch_symbols(name, torch):
    assert is_torch_symbol(name) is torch


@pytest.mark.parametrize(
    ("name", "abi"),
    [
        ("_ZN3c106detail14torchCheckFailEPKcS2_jRKSs", False),
        ("_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", True),
        ("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE6appendEPKc", None),
    ],
)
def test_the_string_abi_counts_only_where_it_meets_torch(name, abi):
    assert uses_cxx11_abi(Symbols(frozenset([name]), frozenset())) is abi
