"""A user's own code, named as `file.py:Name` or `package.module:Name`."""

import ast
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType
from typing import Any

from pydantic import ConfigDict, ValidationError, create_model

from noisylab.errors import UserError, did_you_mean

# Objects that were handed over in Python, such as a class from a notebook's cell.
GIVEN: dict[str, Any] = {}


def is_plugin(name: str) -> bool:
    return ":" in name


def refuse_untrusted(names: Iterable[str], source: Path, trusted: bool) -> None:
    """A folder from someone else must not be able to run code just by being read."""
    if not trusted and (named := [name for name in names if is_plugin(name)]):
        raise UserError(
            f"{source} names the code {named[0]}, which reading it would run. If you trust that "
            "code, add --trust-code, or trust_code=True in Python."
        )


def name_of(thing: Any) -> str:
    """A name by which `load` finds `thing` in this process."""
    name = f"{thing.__module__}:{thing.__qualname__}"
    GIVEN[name] = thing
    return name


def import_file(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"The file {path} does not exist.")
    # Named by content, so that a file edited between two calls in one process is read again.
    source = path.read_bytes()
    name = f"{path.stem}_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path.resolve())
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
        add_to_path(path.resolve().parent)  # It may import the files beside it.
        sys.modules[name] = module
        try:
            # Compiled from the bytes, since Python's cache misses an edit within the same second.
            exec(compile(source, path.resolve(), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def import_module(name: str) -> Any:
    add_to_path(Path.cwd())  # As `python -m` does, and an installed command does not.
    try:
        return importlib.import_module(name)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        if not f"{name}.".startswith(f"{getattr(error, 'name', name)}."):
            raise  # The module exists, and one of its own imports does not.
        raise UserError(f"There is no module {name!r}. Name a file as file.py:Name.") from error


def load(name: str, registry: Mapping[str, str]) -> Any:
    """The built-in entry of that name, or else the user's object."""
    if name in registry:
        return resolve_name(registry[name])
    if name in GIVEN:
        return GIVEN[name]
    where, _, attribute = name.rpartition(":")
    module = (
        import_file(Path(where).expanduser()) if where.endswith(".py") else import_module(where)
    )
    if not hasattr(module, attribute):
        defined = [key for key, v in vars(module).items() if inspect.getmodule(v) is module]
        raise UserError(f"{where} defines no {attribute!r}. {did_you_mean(attribute, defined)}")
    return getattr(module, attribute)


def checked_options(
    function: Callable[..., Any], options: dict[str, Any] | None, section: str, leading: int
) -> dict[str, Any]:
    """`SECTION.options`, checked against the parameters that follow the `leading` ones."""
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[leading:]
    fields: dict[str, Any] = {
        p.name: (
            Any if p.annotation is p.empty else p.annotation,
            ... if p.default is p.empty else p.default,
        )
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    extra: Any = "allow" if any(p.kind is p.VAR_KEYWORD for p in parameters) else "forbid"
    rules = ConfigDict(extra=extra, arbitrary_types_allowed=True)
    try:
        checked = create_model("Options", __config__=rules, **fields)(**options or {})
    except ValidationError as error:
        problem = error.errors()[0]
        key, reason = str(problem["loc"][0]), f"{problem['msg']}."
        if problem["type"] == "extra_forbidden":
            reason = f"It is unknown. {did_you_mean(key, fields) if fields else ''}"
        raise UserError(f"{section}.options.{key}: {reason}") from error
    return {key: value for key, value in checked if key in (options or {})}


def described(code: Any) -> Any:
    """A function's instructions and constants, without its line numbers."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [described(constant) for constant in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def code_of(thing: Any) -> str:
    """The file that defines `thing`, without comments and layout. A script's class stands alone."""
    file = getattr(inspect.getmodule(thing), "__file__", None)
    if thing.__module__ != "__main__" and file and file.endswith(".py"):
        return ast.unparse(ast.parse(Path(file).read_bytes()))
    members = vars(thing).values() if inspect.isclass(thing) else [thing]
    functions = (inspect.unwrap(getattr(member, "fget", member)) for member in members)
    return repr([described(getattr(function, "__code__", None)) for function in functions])


def family_of(thing: Any, framework: type = object) -> list[Any]:
    """`thing` and its base classes, without those of `framework` and of the libraries."""
    family = thing.__mro__ if inspect.isclass(thing) else [thing]
    libraries = ("torch", "pydantic", "timm", "pytorch_lightning", "typing", "abc")
    return [
        member
        for member in family
        if member not in framework.__mro__ and member.__module__.partition(".")[0] not in libraries
    ]


def is_built_in(member: Any) -> bool:
    packages = ("augment", "datamodules", "lightning_modules", "noisylab")
    return member.__module__.partition(".")[0] in packages


def fingerprint(family: Iterable[Any]) -> str:
    return hashlib.sha256("\n".join(map(code_of, family)).encode()).hexdigest()[:16]
