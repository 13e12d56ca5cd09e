import random
import string
from pathlib import Path

import pytest

from envpin.matrix.gpus import all_gpus, find_gpus, lint_gpus
from envpin.util.errors import InputError
from envpin.util.files import read_toml

MATRIX = Path(__file__).parents[2] / "matrix"
BUNDLED = read_toml(MATRIX / "gpus.toml")

NAMES = {
    "2.0": "Quadro 6000|Quadro 4000",
    "3.5": "Tesla K40m|gtx titan|GK208B [GeForce GT 730]",
    "3.7": "k80|p2.xlarge|nvidia-tesla-k80",
    "5.0": "GeForce 940MX|Quadro M2000M|gtx750ti",
    "5.2": "GeForce GTX TITAN X|Tesla M40 24GB|Quadro M2000|GRID M60-8Q|titan x maxwell",
    "5.3": "jetson nano|NVIDIA Tegra X1",
    "6.0": "Tesla P100-PCIE-16GB|NvidiaTeslaP100",
    "6.1": "1080ti|GTX 1080 Ti|TITAN Xp|NVIDIA TITAN X (Pascal)|gtx titan xp|GeForce GTX 1060 6GB|P106-100|p4"
    "|GeForce GTX 108...|GeForce GTX 1050 Ti with Max-Q Design",
    "7.0": "v100|Tesla V100S-PCIE-32GB|Tesla V100-SXM2-16GB-LS|v100-32|GRID V100DX-16Q|titanv|Standard_NC6s_v3"
    "|Tesla V100-SXM2...|gpu:v100:2(S:0-1)|ml.p3.2xlarge",
    "7.5": "Tesla T4|T400 4GB|2xT4|T4 x2|Quadro RTX 4000|GRID RTX6000P-6Q|GRID T4-16Q|g4dn.xlarge|rtx titan|rtx8000"
    "|GeForce RTX 208...|TU102GL [Quadro RTX 6000/8000]|colab-free|Turing|2080 super|2070S",
    "8.0": "a100|A100-SXM4-40GB|NVIDIA A100 80GB PCIe|a100-80g|a10080gb|Tesla A100|p4d.24xlarge|a2-highgpu-1g|8x A100"
    "|NVIDIA A100-SXM4-40GB MIG 3g.20gb|gpu:nvidia_a100_1g.5gb:7|GRID A100D-3-40C|A800 40GB Active|NVIDIA A100-SXM..."
    "|GPU 0: NVIDIA A100-PCIE-40GB (UUID: GPU-5d5ba0d6-d33d)|Standard_ND96asr_v4|a 100|A100:8|NVIDIA A100 80G...",
    "8.6": "sm_86|sm86|SM 86|8.6|8.6+PTX|(8, 6)|compute_86|a10|A10G|a 10g|NVIDIA A10-24Q|RTX A4000|rtxa6000|a40|a2"
    "|Quadro RTX A5000|NVIDIA GeForce RTX 3050 Ti Laptop GPU|rtx306012gb|RTX 2050|g5.12xlarge|GA102|RTX A1000"
    "|NVIDIA GeForce RTX 3060 ...|_CudaDeviceProperties(name='NVIDIA RTX A2000 12GB', major=8, minor=6)"
    "|3b:00.0 3D controller [0302]: NVIDIA Corporation GA107GL [A2 / A16] [10de:25b6] (rev a1)",
    "8.7": "Orin|Jetson Orin Nano 8GB|NVIDIA Jetson AGX Orin Developer Kit|Orin (nvgpu)",
    "8.9": "4090|rtx4090|NVIDIA GeForce RTX 4090 Laptop GPU|RTX 4090D|4070tisuper|NVIDIA RTX 4000 SFF Ada Generation"
    "|rtx6000ada|NVIDIA RTX6000-Ada-48Q|RTX 3050 A Laptop GPU|l40s|g2-standard-8|NVIDIA RTX 6000 Ada Gene..."
    "|01:00.0 VGA compatible controller: NVIDIA Corporation AD102 [GeForce RTX 4090] (rev a1)|GeForce RTX™ 4080",
    "9.0": "NVIDIA H100 80GB HBM3|H100 NVL|h100-sxm5|NVIDIA H20-3e|H800|NVIDIA GH200 144G HBM3e|sm_90a|hopper"
    "|nvidia-h100-mega-80gb|NVIDIA H100XM-80C",
    "10.0": "b200|NVIDIA GB200|GB200 NVL72|sm_100|10.0|p6-b200.48xlarge",
    "10.3": "NVIDIA B300 SXM6 AC|gb300",
    "11.0": "NVIDIA Thor",
    "12.0": "5090|RTX 5090 D v2|NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition|rtxpro6000|RTX 6000D|sm120",
    "12.1": "spark|NVIDIA GB10|DGX Spark",
    "gfx90a": "mi250x|gfx90a:sramecc+:xnack-|AMD Instinct MI210|AMD Instinct MI250X/MI250",
    "gfx942": "mi300x|AMD Instinct MI300X VF|GFX942",
    "gfx1100": "rx7900xtx|AMD Radeon RX 7900 XTX|7900 xt"
    "|Advanced Micro Devices, Inc. [AMD/ATI] Navi 31 [Radeon RX 7900 XT/7900 XTX/7900 GRE/7900M] (rev c8)",
    "intel": "Intel(R) Arc(TM) A770 Graphics|b580|Intel(R) Data Center GPU Max 1550|max1100|xpu",
    "ascend": "Ascend910B3|910b|npu|ascend",
    "cpu": "cpu|CPU|none",
}


def architecture(gpu):
    return str(gpu.sm or gpu.gfx or gpu.vendor)


def find(text, *overlays):
    return find_gpus(text, [BUNDLED, *overlays])


def refusal(text, *overlays):
    with pytest.raises(InputError) as raised:
        find(text, *overlays)
    return str(raised.value)


@pytest.mark.parametrize(("text", "expected"), [(text, arch) for arch in NAMES for text in NAMES[arch].split("|")])
def test_names_as_typed_and_printed(text, expected):
    assert [architecture(gpu) for gpu in find(text)] == [expected]
    assert [architecture(gpu) for gpu in find(f" {text.swapcase()}\r\n")] == [expected]


def test_every_model_is_found_by_its_own_name_however_it_is_spaced():
    gpus = all_gpus([BUNDLED])
    names = [gpu.name for gpu in gpus]
    assert len({gpu.name for gpu in gpus if gpu.sm}) >= 200
    for gpu in gpus:
        for text in (gpu.name, gpu.name.replace(" ", "_").upper(), gpu.name.replace(" ", "")):
            if names.count(gpu.name) == 1:
                assert find(text) == (gpu,)
            else:
                assert str(gpu) in refusal(text)


def test_a_service_gives_every_kind_that_it_hands_out():
    assert {architecture(gpu) for gpu in find("colab")} == {"7.5", "8.0", "8.9", "9.0", "12.0"}
    assert [gpu.name for gpu in find("Kaggle")] == ["Tesla P100", "Tesla T4"]


@pytest.mark.parametrize(
    ("text", "platform", "integrated"),
    [
        ("gh200", "linux-aarch64", False),
        ("GH100 [GH200 120GB / 480GB]", "linux-aarch64", False),
        ("g5g.xlarge", "linux-aarch64", False),
        ("orin", "linux-aarch64", True),
        ("sm_87", "linux-aarch64", True),
        ("sm_90", None, False),
        ("h200", None, False),
    ],
)
def test_a_part_with_its_own_cpu_sets_the_platform(text, platform, integrated):
    (gpu,) = find(text)
    assert (gpu.platform, gpu.integrated) == (platform, integrated)


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        ("rtx 6000", ["Quadro RTX 6000", "RTX 6000 Ada", "RTX PRO 6000"]),
        ("RTX 4000 Laptop GPU", ["Quadro RTX 4000", "RTX 4000 Ada"]),
        ("titan", ["TITAN V", "TITAN RTX"]),
        ("titan x", ["sm_52", "sm_61"]),
        ("gt 730", ["sm_30", "sm_35"]),
        ("780m", ["GTX 780M", "Radeon 780M"]),
        ("a100/v100", ["sm_80", "sm_70"]),
        ("ampere", ["sm_80", "sm_86"]),
        ("NVIDIA A10...", ["A100", "A10G"]),
    ],
)
def test_a_name_of_two_architectures_asks_which(text, choices):
    message = refusal(text)
    assert "Which" in message
    assert all(choice in message for choice in choices)


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("a1oo", ""),
        ("a101", "A10"),
        ("rtx4009", "RTX 4090"),
        ("rxt 4090", "RTX 4090"),
        ("rtx 4095", "RTX 4090"),
        ("rtx 1080", "GTX 1080"),
        ("rtx a100", "RTX A1000"),
        ("tesla p1000", "Tesla P100"),
        ("4090 ti", "RTX 4090"),
        ("h1000", "H100"),
        ("colabb", "colab"),
        ("p4d.24xlrge", "p4d.24xlarge"),
        ("A10 0", "A10"),
        ("amd a100", "A100"),
        ("a100 v100", ""),
        ("a100/x999", ""),
        ("NVIDIA GeForce ...", ""),
        ("nvidia", ""),
        ("", ""),
    ],
)
def test_a_near_miss_is_only_a_suggestion(text, suggestion):
    message = refusal(text)
    assert message.startswith("unknown GPU")
    assert suggestion in message.partition("\n")[2]


@pytest.mark.parametrize("text", ["8.5", "sm_99", "12.4", "sm_130", "gfx999"])
def test_an_architecture_that_does_not_exist_lists_those_that_do(text):
    assert "The known ones are" in refusal(text)


def test_fuzzed_names_give_a_gpu_or_an_input_error():
    rng = random.Random(0)
    seeds = [text for texts in NAMES.values() for text in texts.split("|")]
    found = 0
    for _ in range(200):
        letters = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(letters) + 1)
            letters[at : at + rng.randint(0, 2)] = rng.choice(string.printable + "\0²٣İ…显") * rng.choice((0, 1, 1, 90))
        try:
            found += len(find("".join(letters)))
        except InputError as error:
            assert error.hint
    assert 0 < found < 200


def test_changing_a_digit_never_gives_the_same_model():
    rng = random.Random(1)
    for gpu in rng.sample([gpu for gpu in all_gpus([BUNDLED]) if gpu.sm and gpu.name[-1].isdigit()], 25):
        for text in (gpu.name + "0", gpu.name[:-1] + str((int(gpu.name[-1]) + 3) % 10)):
            try:
                assert gpu not in find(text), text
            except InputError:
                continue


def test_a_later_layer_adds_and_replaces():
    overlay = {
        "gpu": [{"sm": "13.0", "models": "Acme Z9 = z9, RTX 4090"}],
        "alias": [{"names": "colab, lab-*", "gpus": "z9, t4"}],
    }
    assert find("Z9 48GB", overlay)[0].name == "Acme Z9"
    assert {architecture(find(text, overlay)[0]) for text in ("4090", "sm_130")} == {"13.0"}
    assert architecture(find("NVIDIA GeForce RTX 4090", overlay)[0]) == "13.0"
    assert find("colab", overlay) == find("lab-12", overlay) == (*find("z9", overlay), *find("t4"))
    assert sum("4090" in gpu.name for gpu in all_gpus([BUNDLED, overlay])) == 2  # and the 4090 D


def test_an_alias_for_no_known_gpu_is_bad_input_and_a_lint_fault():
    overlay = {"alias": [{"names": "x1", "gpus": "x1"}]}
    assert "not one known GPU" in refusal("x1", overlay)
    assert list(lint_gpus(overlay)) == ["alias[1].gpus: 'x1' is not one known GPU"]


def test_lint_checks_meaning():
    assert list(lint_gpus({"gpu": [{"sm": "8.6", "models": "X1, x-1"}]})) == ["gpu: x-1 (sm_86) is listed twice"]
    assert list(lint_gpus({"alias": [{"names": "lab", "gpus": "a100", "source": "our rack"}]}, [BUNDLED])) == []


def test_every_capability_has_a_compiler_target_and_the_reverse():
    targets = {row["sm"] for row in read_toml(MATRIX / "cuda.toml")["target"]}
    assert targets == {row["sm"] for row in BUNDLED["gpu"] if "sm" in row}
