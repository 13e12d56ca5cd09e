"""What the command makes of wheels."""

import hashlib
import random
import zipfile

from envpin.matrix.store import Matrix
from envpin.util.files import read_toml
from harvest import made

LINUX = "cp312-cp312-manylinux_2_17_x86_64.whl"
OLD, NEW, BOTH = "_ZN2at3oldERKSs", "_ZN2at3newEv", "_ZN3c104bothEv"


def add_torch(index, version, exports, cuda="'12.1'"):
    kernels = made.container("7.0 8.0 9.0") * 9 + made.container("8.9")
    members = {
        "torch/version.py": f"__version__ = '{version}'\ncuda: Optional[str] = {cuda}\n",
        "torch/lib/libtorch_cuda.so": made.elf(fatbin=kernels, needed=["libcudnn.so.9"], exports=exports),
        "torch/lib/libc10.so": made.elf(exports=[BOTH]),
        "torch/lib/libtorch_python.so": made.elf(rodata=made.NUMPY_1),
        "torch/utils/cpp_extension.py": "cflags = common_cflags + ['-fPIC', '-std=c++17'] + extra",
        "torch/include/ATen/ATen.h": "#error C++14 or later compatible compiler is required",
    }
    index.add(f"torch-{version}-{LINUX}", members)


def test_an_unlisted_package_gets_generic_probes(index, harvest, rows, overlay):
    library = made.elf(
        needed=["libcudart-0123abcd.so.12", "libcudnn.so.9", "libcuda.so.1", "libm.so.6"],
        fatbin=made.container("8.0 9.0a ptx:8.0", (8, 4)),
        rodata=made.NUMPY_2,
        glibc="2.32",
    )
    members = {
        "ours/_C.so": library,
        "ours.libs/libcudart-0123abcd.so.12.4.1": made.elf(),
        "ours/bin/ptxas": b"\0Cuda compilation tools, release 12.8, V12.8.93\0",
    }
    index.add(name := f"ours-1.0-{LINUX}", members, ["numpy (>=1.2.*)", "pytest; extra == 'test'"])
    assert harvest("Ours").code == 0
    assert rows("ours") == [
        {
            **{"version": "1.0", "platform": "linux", "variant": "cu124", "read": name, "pythons": "3.12"},
            **{"requires_python": ">=3.8", "glibc": "2.32", "uploaded": "2024-05-06", "requires": ["numpy>=1.2"]},
            **{"cuda": "12.4", "cubin": "8.0 9.0a", "ptx": "8.0", "ptx_isa": "8.4", "ptxas": "12.8"},
            **{"libraries": "libcudnn.so.9", "numpy_abi": 2},
        }
    ]
    (listing,) = read_toml(overlay / "files" / "ours.toml")["listing"]
    assert listing["files"] == {name: f"{hashlib.sha256(index.files[name]).hexdigest()} 2024-05-06"}


def test_the_judge_uses_what_was_harvested_from_a_private_index(serve, harvest, cli, overlay):
    private = serve()
    private.add(f"ours-1.0-{LINUX}", {"ours/_C.so": made.elf(fatbin=made.container("8.0 9.0 ptx:9.0"))})
    assert harvest("ours", "--index", private.url).code == 0
    check = cli("check", "ours==1.0", "--gpu", "t4", "--platform", "linux", "--matrix", overlay, "--json").json
    assert check["verdict"] == "broken"
    assert "arch-not-in-build" in [finding["cause"] for finding in check["findings"]]
    assert cli("resolve", "ours", "--gpu", "a100", "--matrix", overlay, "--json").json["stack"]["packages"] == {
        "ours": "1.0"
    }


def test_torch_on_three_platforms(index, harvest, rows):
    add_torch(index, "2.4.0", [OLD])
    members = {"torch/version.py": "__version__ = '2.4.0'\ncuda = None\n"}
    index.add(
        "torch-2.4.0-cp312-cp312-win_amd64.whl", {**members, "torch/lib/torch_python.dll": made.dll() + made.NUMPY_1}
    )
    index.add("torch-2.4.0-cp312-none-macosx_11_0_arm64.whl", {"torch/lib/libtorch_python.dylib": made.NUMPY_2})
    assert harvest("torch").code == 0
    linux, windows, macos = rows("torch")
    expected = {"variant": "cu121", "cubin": "7.0 8.0 9.0", "cxx11_abi": False, "cxx_default": 17, "cxx_min": 14}
    assert linux.items() >= expected.items()
    assert [(row["variant"], row["numpy_abi"], "cubin" in row) for row in (windows, macos)] == [
        ("cpu", 1, False),
        ("cpu", 2, False),
    ]


def test_links_follow_new_torch_releases(index, harvest, rows):
    add_torch(index, "2.1.0", [OLD])
    add_torch(index, "2.2.0", [NEW])
    own = "_ZN2at6pluginEv"
    members = {"ours/a.so": made.elf(imports=[OLD, BOTH, own], weak=[NEW]), "ours/b.so": made.elf(exports=[own])}
    index.add(f"ours-1.0-{LINUX}", members)
    index.add(f"ours-2.0-{LINUX}", {"ours/a.so": made.elf(imports=[BOTH])})
    index.add(f"ours-3.0-{LINUX}", {"ours/a.so": made.elf(imports=[OLD, NEW])})
    harvest("ours", "--no-links")
    assert not any("links" in row for row in rows("ours"))
    harvest("ours")
    assert [row["links"] for row in rows("ours")] == ["", "2.1.0 2.2.0", "2.1.0"]
    add_torch(index, "2.3.0", [OLD, NEW])
    index.requests.clear()
    harvest("ours")
    assert [row["links"] for row in rows("ours")] == ["2.3.0", "2.1.0 2.2.0 2.3.0", "2.1.0 2.3.0"]
    assert index.downloads() == {f"torch-2.3.0-{LINUX}"}


def test_an_unreadable_torch_is_not_taken_for_one_that_does_not_link(index, harvest, rows):
    add_torch(index, "2.1.0", [OLD])
    index.add(f"ours-1.0-{LINUX}", {"ours/a.so": made.elf(imports=[OLD])})
    harvest("ours")
    add_torch(index, "2.2.0", [OLD])
    index.faults["torch-2.2.0"] = [403]
    failed = harvest("ours")
    assert (failed.code, "cannot read torch 2.2.0" in failed.out) == (3, True)
    assert harvest("ours").code == 0
    assert rows("ours")[0]["links"] == "2.1.0 2.2.0"


def test_files_share_a_row_unless_a_fact_differs(index, harvest, rows):
    for tags in ("cp39-cp39", "cp310-cp310", "cp312-abi3", "cp313-cp313t", "pp310-pypy310_pp73"):
        index.add(f"ours-1.0-{tags}-manylinux2014_x86_64.whl")
    index.add("ours-1.0-cp38-cp38-manylinux2014_x86_64.whl", requires=["backport"])
    index.add("ours-1.0-cp39-cp39-manylinux_2_28_x86_64.whl")
    index.add("ours-1.0-cp311-cp311-manylinux2014_x86_64.whl")
    index.yanked.add("ours-1.0-cp311-cp311-manylinux2014_x86_64.whl")
    for ignored in ("1.0-cp39-cp39-musllinux_1_2_x86_64", "1.0-cp39-cp39-win32", "2.0rc1-py3-none-any"):
        index.add(f"ours-{ignored}.whl")
    harvest("ours")
    assert [(row["pythons"], row["glibc"], row.get("requires"), row.get("yanked")) for row in rows("ours")] == [
        ("3.8", "2.17", ["backport"], None),
        ("3.9 3.10 3.12+", "2.17", None, None),
        ("3.11", "2.17", None, True),
    ]


def test_an_sdist_counts_only_where_linux_has_no_wheel(index, harvest, rows):
    egg = "torch\n\n[:sys_platform == 'win32']\nregex\n\n[dev]\npytest\n"
    members = {"PKG-INFO": "Requires-Python: >=3.7\n", "my_ops.egg-info/requires.txt": egg, "setup.py": "raise"}
    index.add("my-ops-1.0.tar.gz", {"vendor/other.egg-info/requires.txt": "wrong", **members})
    index.add("my-ops-2.0.tar.gz", members)
    index.add("my_ops-2.0-py3-none-any.whl")
    harvest("my-ops")
    wheel, source = rows("my-ops")
    assert (wheel["platform"], source["platform"], source["requires_python"]) == ("any", "source", ">=3.7")
    assert source["requires"] == ["torch", 'regex; sys_platform == "win32"']


def test_a_recipe_and_gpu_extras_in_the_overlay(index, harvest, rows, overlay):
    members = {
        "ours/__init__.py": "assert torch_version < '3'",
        "ours/info.txt": "cuda=118",
        "ours/x.so": b"\x7fELF\2\1",
    }
    requires = ["nvidia-cudnn-cu12; extra == 'With_Cuda'", "sphinx; extra == 'docs'"]
    index.add(f"ours-1.0-{LINUX}", members, requires, method=zipfile.ZIP_STORED)
    index.add(f"ours-0.9-{LINUX}")
    (overlay / "rules").mkdir(parents=True)
    (overlay / "rules" / "ours.toml").write_text('format = 1\ngpu_extras = "with-cuda"')
    (overlay / "harvest.toml").write_text(
        """format = 1
        [package.ours]
        from = "1"
        check_files = ["ours/__init__.py"]
        text = [{ key = "cuda", file = "*/info.txt", pattern = 'cuda=(\\d\\d)(\\d)', value = '\\1.\\2' }]""",
        encoding="utf-8-sig",
    )
    assert harvest("ours").code == 0
    (row,) = rows("ours")
    assert (row["variant"], row["checks"]) == ("cu118", ["torch<3"])
    assert [line.partition(";")[0] for line in row["requires"]] == ["nvidia-cudnn-cu12"]


def test_the_isa_of_clang_tells_only_the_major(index, harvest, rows):
    library = made.elf(fatbin=made.container("8.0 9.0 ptx:9.0", (8, 3)))
    index.add(f"tensorflow-2.22.0-{LINUX}", {"tensorflow/libtensorflow_cc.so.2": library})
    harvest("tensorflow")
    (row,) = rows("tensorflow")
    assert (row["cuda"], row["ptx_isa"], "variant" in row) == ("12", "8.3", False)


def test_one_library_for_each_cuda(index, harvest, rows):
    members = {
        "bitsandbytes/libbitsandbytes_cuda118.so": made.elf(fatbin=made.container("6.0 8.0 ptx:8.0", (7, 8))),
        "bitsandbytes-0.50.0.data/platlib/bitsandbytes/libbitsandbytes_cuda130.so": made.elf(
            fatbin=made.container("8.0 12.0")
        ),
    }
    index.add(f"bitsandbytes-0.50.0-{LINUX}", members)
    harvest("bitsandbytes")
    (row,) = rows("bitsandbytes")
    assert row["cubin"] == "6.0 8.0 12.0"
    assert not row.keys() & {"cuda", "variant", "ptx", "ptx_isa"}


def test_windows_and_amd_wheels(index, harvest, rows):
    library = made.dll(needed=["cudart64_110.dll", "cudnn64_8.dll"], fatbin=made.container("7.5 8.0"))
    index.add("ours-1.0-cp312-cp312-win_amd64.whl", {"ours/_C.pyd": library, "ours/cudnn64_8.dll": made.dll()})
    index.add(f"ours-1.0-{LINUX}", {"ours/_C.so": made.elf(hip=b"hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-\0")})
    harvest("ours")
    linux, windows = rows("ours")
    assert (linux["gfx"], windows["cuda"], windows["cubin"]) == ("gfx90a", "11", "7.5 8.0")
    assert windows["libraries"] == "cudart64_110.dll cudnn64_8.dll"


def test_a_search_abandons_the_rest_of_a_member(index, harvest, rows):
    ptxas = b"Cuda compilation tools, release 12.4, V12\0" + random.Random(1).randbytes(4_000_000)
    index.add(f"triton-3.0.0-{LINUX}", {"triton/bin/ptxas": ptxas, "triton/libtriton.so": ptxas})
    harvest("triton")
    assert rows("triton")[0]["ptxas"] == "12.4"
    assert index.sent < 500_000


def test_macos_means_apple_silicon(index, harvest, rows, overlay):
    intel = ["ours-1.0-cp38-cp38-macosx_10_9_x86_64.whl", "ours-2.0-cp38-cp38-macosx_10_9_x86_64.whl"]
    for name in (*intel, "ours-2.0-cp39-cp39-macosx_11_0_arm64.whl", "ours-3.0-cp38-abi3-macosx_10_9_universal2.whl"):
        index.add(name)
    harvest("ours")
    expected = rows("ours")
    assert [(row["version"], row["pythons"]) for row in expected] == [("3.0", "3.8+"), ("2.0", "3.9")]
    builds, files = overlay / "builds/ours.toml", overlay / "files/ours.toml"
    old_row = f'[[build]]\nversion = "1.0"\nplatform = "macos"\nread = "{intel[0]}"\n'
    builds.write_text(builds.read_text().replace('"3.9"', '"3.8 3.9"') + old_row)
    files.write_text(files.read_text() + "".join(f'"{name}" = "- -"\n' for name in intel))
    assert [str(build.version) for build in Matrix([overlay]).package("ours").builds] == ["3.0", "2.0"]
    assert ("1 read, 1 unchanged" in harvest("ours").out, rows("ours")) == (True, expected)
