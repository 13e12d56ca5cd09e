"""What the names of dynamic symbols say about torch and about libstdc++."""

from __future__ import annotations

import re

from envpin.binary.elf import Symbols

# Itanium mangling: an optional vtable, typeinfo, thunk, guard or local prefix, then a name in one of torch's
# namespaces, or a global function that takes one of its types. Its stable ABI is plain C.
_TORCH = re.compile(
    r"_Z(?:T[VITSHW]|Thn?\d+_|GV)?Z?N[KRO]*(?:2at|3c10|4c10d|5torch|6caffe2)\d"
    r"|_ZN[KRO]*(?:2at|3c10|4c10d|5torch|6caffe2)[a-zL]"
    r"|_Z\d+TH|_ZN8pybind116detail11type_casterIN(?:2at|3c10)"
    r"|aoti_torch_|torch_[a-z]|TH[A-Z]?[A-Z][a-z]|THP"
)
_TORCH_LIBRARY = re.compile(r"(lib)?(torch(_cpu|_cuda\w*|_python|_hip|_xpu)?|c10\w*)\.(so|dll)")


def is_torch_symbol(name: str) -> bool:
    return _TORCH.match(name) is not None


def is_torch_library(name: str) -> bool:
    return _TORCH_LIBRARY.fullmatch(name) is not None


def uses_cxx11_abi(symbols: Symbols) -> bool | None:
    """Tell whether the std::string passed to torch is C++11's. None if none is, as under torch's stable ABI."""
    shared = [name for name in symbols.imports | symbols.exports if is_torch_symbol(name)]
    if any("__cxx11" in name or "B5cxx11" in name for name in shared):
        return True
    return False if any("RKSs" in name for name in shared) else None
