"""Decorators that compile functions with Numba."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba import types
from numba.core.typing.templates import infer_global
from numba.extending import intrinsic

from skerry.engine.jit.cache import lock_compilation, redirect_numba_cache

# IEEE arithmetic throughout: dividing by zero gives an infinity, and a NaN stays visible.
# A function would inherit any option that is not set here from its first caller.
_STRICT_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": False,
    "forceinline": False,
    "_nrt": False,
}


def compile_cfunc(function: Callable[..., None], signature: Any) -> Any:
    """Compile a function that kernels call through its address, once per machine."""
    with lock_compilation(function), redirect_numba_cache(function):
        return numba.cfunc(signature, cache=True, error_model="numpy", _nrt=False)(function)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, once per machine. It cannot allocate: callers pass buffers."""
    with redirect_numba_cache(function):
        dispatcher = numba.njit(function, cache=True, nogil=True, no_cfunc_wrapper=True, **_STRICT_OPTIONS)
    compile_unlocked = dispatcher.compile

    def compile_under_lock(signature: Any) -> Any:
        with lock_compilation(function):
            return compile_unlocked(signature)

    dispatcher.compile = compile_under_lock
    return cast(Function, dispatcher)


def _register_callee[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile `function` once per signature. `register_jitable` would recompile it per caller's options."""
    dispatcher = numba.njit(
        function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_STRICT_OPTIONS | options
    )
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: get_template(
        tuple(map(types.unliteral, arguments)), keywords
    )
    vars(function)["dispatcher"] = dispatcher  # The Numba type holds only a weak reference.
    infer_global(function, types.Dispatcher(dispatcher))
    return function


def jit_intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register a `function` that maps argument types to a signature and an LLVM code generator."""
    return cast(Callable[..., Any], intrinsic(function))


def jit_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels. Called from Python, it is not compiled."""
    return _register_callee(function)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_function`, but always inlined, so enclosing loops vectorize and tuples are not copied."""
    return _register_callee(function, forceinline=True)


def jit_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_function`, but sums may be reassociated. The loops of `function` must write to no array."""
    return _register_callee(function, fastmath={"reassoc", "contract"})
