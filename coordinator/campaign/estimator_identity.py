"""Identifying a user's estimator, so that its stored runs are reused only while it is unchanged."""

import dis
import hashlib
import logging
import pickle
import secrets
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property, reduce
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

# Identified by name alone, as they are in the built-in baselines.
_CORE_PACKAGES = frozenset({"numpy", "pandas", "scipy", "skerry", "sklearn"})
# Code that uses one of these names has inputs that its bytecode does not show.
_DYNAMIC_NAMES = frozenset(
    {"__import__", "environ", "eval", "exec", "getenv", "globals", "import_module", "open"}
)

_log = logging.getLogger("skerry")


class _UnverifiableError(Exception):
    """The estimator depends on something that cannot be hashed."""


def identify_estimator(estimator: Any, method_name: str) -> Any:
    """Return the part of a run key that stands for `estimator`. It is random if no hash can cover it."""
    try:
        return _describe_parameters(estimator)
    except _UnverifiableError:
        pass
    digest = hashlib.sha256()
    try:
        _ContentPickler(SimpleNamespace(write=digest.update)).dump(estimator)
    except Exception as error:  # Pickling runs the `__reduce__` methods of arbitrary objects.
        _log.warning(
            "methods.%s: stored runs are not reused, since the estimator cannot be hashed: %s",
            method_name,
            error,
        )
        return secrets.token_hex()
    return digest.hexdigest()


def _describe_parameters(value: Any) -> Any:
    """Describe built-in values and unfitted scikit-learn estimators, which parameters fully determine."""
    value_type = type(value)
    if value is None or value_type in (str, bytes, bool, int, float, np.float64):
        return value
    if value_type in (list, tuple):
        return [_describe_parameters(item) for item in value]
    if value_type is dict and all(type(key) in (str, int) for key in value):
        return {key: _describe_parameters(item) for key, item in value.items()}
    if value_type.__module__.startswith("sklearn.") and hasattr(value_type, "get_params"):
        parameters = value.get_params(deep=False)
        if vars(value).keys() == vars(value_type(**parameters)).keys():
            return f"{value_type.__module__}.{value_type.__qualname__}", _describe_parameters(parameters)
    raise _UnverifiableError


class _ContentPickler(pickle.Pickler):
    """A pickler for hashing only. It writes the content of users' code, where `pickle` writes its name."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self.fast = True  # Without the memo, equal values give equal bytes, whichever objects they share.
        self._visited: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type | ModuleType):
            if id(value) in self._visited:
                return "visited", self._visited[id(value)][0]
            self._visited[id(value)] = len(self._visited), value
        match value:
            case FunctionType():
                return _describe_function(value)
            case type():
                return _describe_class(value)
            case ModuleType():
                return _describe_module(value)
            case CodeType():
                signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars
                return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, signature
            case property():
                return "property", value.fget, value.fset, value.fdel
            case cached_property():
                return "cached_property", value.func
            case staticmethod() | classmethod():
                return type(value), value.__func__
            case MappingProxyType():
                return "mappingproxy", dict(value)
            case set() | frozenset():
                return type(value), sorted(value, key=repr)
        if hasattr(type(value), "cache_info"):  # A `functools.cache` wrapper, which pickles as its name.
            return "cache", value.__wrapped__
        return None


def _describe_function(function: FunctionType) -> Any:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    arguments = function.__defaults__, function.__kwdefaults__, closure
    # `functools.wraps` overwrites `__module__` and `__qualname__`.
    if _is_installed(module_name := function.__globals__.get("__name__", "__main__")):
        return module_name, function.__code__.co_qualname, arguments, _get_package(module_name)
    global_values = {}
    for instruction in _iterate_instructions(function.__code__):
        name, operation = instruction.argval, instruction.opname
        if operation == "IMPORT_NAME":
            if not _is_installed(name):
                raise _UnverifiableError(f"{function.__qualname__} imports {name!r} inside its body")
            global_values[f"import {name}"] = _describe_package(name.partition(".")[0])
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            global_values[name] = function.__globals__[name]
        if instruction.opcode in dis.hasname and name in _DYNAMIC_NAMES and _is_dynamic(operation, name):
            raise _UnverifiableError(f"{function.__qualname__} uses {name}")
    return function.__code__, arguments, global_values, vars(function)


def _is_dynamic(operation: str, name: str) -> bool:
    """Exclude attributes that share a built-in function's name, such as `bars.open` and `frame.eval`."""
    return operation != "LOAD_ATTR" or name not in ("eval", "exec", "open")


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)


def _describe_class(cls: type) -> Any:
    module: Any = sys.modules.get(cls.__module__)
    exported = reduce(lambda owner, name: getattr(owner, name, None), cls.__qualname__.split("."), module)
    is_extension_type = bool(cls.__flags__ & 1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE
    if is_extension_type or (exported is cls and _is_installed(cls.__module__)):
        return cls.__module__, cls.__qualname__, _get_package(cls.__module__)
    return cls.__qualname__, cls.__bases__, _get_members(cls)


def _describe_module(module: ModuleType) -> Any:
    name = module.__name__
    if not _is_installed(name):
        return name, _get_members(module)
    return (name, _get_package(name)) if "." in name else _describe_package(name)


def _get_members(namespace: type | ModuleType) -> dict[str, Any]:
    """Return the attributes of `namespace`, without the metadata and caches that the interpreter adds."""
    return {
        name: value
        for name, value in vars(namespace).items()
        if not name.startswith(("__annotat", "_abc_"))
        and (not name.startswith("__") or isinstance(value, FunctionType | staticmethod | classmethod))
    }


def _get_package(module_name: str) -> ModuleType | None:
    return sys.modules.get(module_name.partition(".")[0])


def _describe_package(name: str) -> Any:
    """Return the name of an installed top-level package and, for a third-party one, a hash of its files."""
    if name in _CORE_PACKAGES or name in sys.stdlib_module_names:
        return name
    digest = hashlib.sha256()
    for location in _get_locations(name):
        for path in sorted(location.rglob("*")) if location.is_dir() else [location]:
            if path.is_file() and path.suffix != ".pyc" and "__pycache__" not in path.parts:
                # Compiled libraries can take gigabytes, so their size stands for their content.
                digest.update(path.read_bytes() if path.suffix == ".py" else b"%d" % path.stat().st_size)
    return name, digest.hexdigest()


def _get_locations(package_name: str) -> list[Path]:
    """Return the directories of a top-level package, or the file of a top-level module."""
    module = sys.modules.get(package_name)
    spec = getattr(module, "__spec__", None) if module else find_spec(package_name)
    if spec is None:
        return []
    return [Path(path) for path in spec.submodule_search_locations or filter(None, [spec.origin])]


def _is_installed(module_name: str) -> bool:
    """Return whether a module is in the standard library or site-packages, where users do not edit code."""
    package_name = module_name.partition(".")[0]
    if package_name in _CORE_PACKAGES:
        return True
    locations = _get_locations(package_name) if package_name not in ("", "__main__") else []
    return bool(locations) and all(
        str(path) in ("built-in", "frozen")
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        for path in locations
    )
