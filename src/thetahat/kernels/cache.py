"""Compiles source with Numba, through a cache on disk.

An entry is built in a private folder, sealed with a checksum and renamed into place. So parallel first runs cannot
meet half an entry, and damaged machine code is never loaded.
"""

import hashlib
import os
import shutil
import sys
import tempfile
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

Compiled: TypeAlias = Callable[..., Any]  # Numba checks its arguments, which a string describes

SOURCE, SEAL = "kernel.py", "checksum"


def is_numba_enabled() -> bool:
    """Return False under NUMBA_DISABLE_JIT. Source for Numba cannot run as Python, so NumPy must serve."""
    import numba

    return not numba.config.DISABLE_JIT


def folder_for(source: str, entry: str) -> Path:
    """Return the cache entry's folder, named by a hash of all that the machine code depends on."""
    import platformdirs

    root = os.environ.get("THETAHAT_CACHE") or platformdirs.user_cache_dir("thetahat")
    return Path(root) / hashlib.sha256(f"{_versions()}{entry}{source}".encode()).hexdigest()[:32]


def compiled(source: str, entry: str, arguments: str) -> Compiled:
    """Return the function `entry` of `source`, compiled for arguments such as "wf2 i1 f0" (see `_signature`)."""
    folder = folder_for(source, entry)
    if _is_intact(folder):
        return _build(source, entry, arguments, folder.name, folder)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=folder.parent, prefix="building-"))
        try:
            (scratch / SOURCE).write_text(source, encoding="utf-8")
            function = _build(source, entry, arguments, folder.name, scratch)
            (scratch / SEAL).write_bytes(_checksum(scratch))
            if not folder.exists():
                scratch.rename(folder)
            return function
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError:  # read-only, full, or another process was first
        return _build(source, entry, arguments, folder.name, None)


def address_of(function: Compiled) -> int:
    """Return where C can call a compiled function. Its arguments must all be integers, as addresses are."""
    (result,) = vars(function)["overloads"].values()
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


@cache
def _versions() -> str:
    """Return what machine code depends on besides its source: Python, Numba, the processor and our helpers."""
    from importlib import metadata  # slow to import, and small jobs never come here

    own = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("native.py", "arrays.py", "cache.py"))
    return f"{sys.version}{metadata.version('numba')}{_processor()}{own}"


def _processor() -> str:
    """Describe this processor, so that machines that share a home folder each get their own entries."""
    from llvmlite import binding

    return binding.get_host_cpu_name() + binding.get_host_cpu_features().flatten()


def _checksum(folder: Path) -> bytes:
    files = [folder / SOURCE, *sorted(folder.glob("*/*.nb?"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / SEAL).read_bytes() == _checksum(folder)
    except OSError:
        return False


def _build(source: str, entry: str, arguments: str, key: str, folder: Path | None) -> Compiled:
    """Run the source as a module, inline its helpers into `entry`, and compile that or load it from `folder`."""
    import numba

    module = sys.modules[f"thetahat_{key}"] = types.ModuleType(f"thetahat_{key}")
    exec(compile(source, str(folder / SOURCE) if folder else "<kernel>", "exec"), vars(module))
    function = getattr(module, entry)
    options = {"error_model": "numpy", "fastmath": {"contract"}}
    for name, helper in list(vars(module).items()):
        if isinstance(helper, types.FunctionType) and helper.__module__ == module.__name__:
            setattr(module, name, numba.njit(inline="always", **options)(helper))
    is_for_c = set(arguments.split()) == {"i0"}
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=not is_for_c, **options)(function)
    if folder is not None and os.access(folder, os.W_OK):  # Numba reads only a cache that it could write
        # NUMBA_CACHE_DIR would put the machine code outside our folder, where the checksum does not guard it.
        elsewhere, numba.config.CACHE_DIR = numba.config.CACHE_DIR, ""
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = elsewhere
    dispatcher.compile(_signature(arguments))
    dispatcher.disable_compile()
    return dispatcher


def _signature(arguments: str) -> tuple[object, ...]:
    """Return Numba's types for the words of `arguments`.

    Each word is a type (f: float64, i: int64) and a number of dimensions, after "w" if the array is written.
    """
    from numba import types

    def parse(word: str) -> object:
        kind = {"f": types.float64, "i": types.int64}[word[-2]]
        dimensions = int(word[-1])
        return types.Array(kind, dimensions, "C", readonly=word[0] != "w") if dimensions else kind

    return tuple(map(parse, arguments.split()))
