"""Compiles `kernel.scan` with numba once, and from then on loads its machine code without numba.

Numba's own cache needs numba and all its type tables in memory, which takes longer than reading 300 MB.
"""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs
import xxhash

from fabsleuth.core.errors import Unavailable
from fabsleuth.store.artifacts import whole_file

_SOURCES = ("kernel.py", "layout.py", "records.py", "machine_code.py")
_NAME = "fabsleuth_scan"
_ARGUMENTS = 14
_DIGEST_BYTES = 16


def _sources() -> bytes:
    return b"".join(Path(__file__).with_name(name).read_bytes() for name in _SOURCES)


# An upgrade can change the files under a running server, whose arrays keep the layout that it imported.
_IMPORTED = _sources()


@cache
def compiled_scan() -> Callable[..., int]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    # With no processor named, the code runs on every machine that may share the cache.
    machine = llvm.Target.from_triple(triple).create_target_machine(opt=3, jit=True)
    key = xxhash.xxh3_128_hexdigest(f"{triple} {llvmlite.__version__}".encode() + _IMPORTED)
    folders = (Path(__file__).with_name("__pycache__"), platformdirs.user_cache_path("fabsleuth"))
    paths = [folder / f"stdf-scan-{key}.bin" for folder in folders]
    code = next(filter(None, map(_stored, paths)), None)
    if code is None:
        if _sources() != _IMPORTED:
            raise Unavailable("fabsleuth was upgraded while it ran. Start it again to load STDF.")
        compiled, code = _compile(machine)
        if code is None:
            return lambda *addresses: compiled.ctypes(*addresses)
        _store(code, paths)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * _ARGUMENTS)
    function: Any = signature(engine.get_function_address(_NAME))
    # The engine owns the memory that the code is in.
    function.engine = engine
    return function  # type: ignore[no-any-return]


def _seal(path: Path, code: bytes) -> bytes:
    """A digest that fails if the code is damaged, or was made for another name and so another machine."""
    return xxhash.xxh3_128_digest(path.name.encode() + code)


def _stored(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if content[:_DIGEST_BYTES] == _seal(path, content[_DIGEST_BYTES:]):
            return content[_DIGEST_BYTES:]
    return None


def _store(code: bytes, paths: list[Path]) -> None:
    """Keep the code beside the package, as numba does, or for this user if that is read-only."""
    for path in paths:
        with suppress(OSError):
            with whole_file(path) as partial:
                partial.write_bytes(_seal(path, code) + code)
            return


def _compile(machine: Any) -> tuple[Any, bytes | None]:
    """Numba's function, and its machine code if that can run without numba."""
    from numba import cfunc, types

    from fabsleuth.testdata.stdf.kernel import scan

    signature = types.int64(*[types.voidptr] * _ARGUMENTS)
    function = cfunc(signature, error_model="numpy", boundscheck=False)(scan)
    module = llvm.parse_assembly(function.inspect_llvm())
    module.get_function(function.native_name).name = _NAME
    # Seen as a whole, the kernel neither raises nor owns memory, so its calls to numba's runtime fall away.
    for other in module.functions:
        if other.name != _NAME and not other.is_declaration:
            other.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    alone = all(other.name.startswith("llvm.") for other in module.functions if other.is_declaration)
    return function, machine.emit_object(module) if alone else None
