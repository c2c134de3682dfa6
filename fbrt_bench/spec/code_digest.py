"""Identifying a user's class by the syntax trees of all the code that it uses.

Comments, docstrings, layout and definitions that the class does not use make no difference.
"""

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from fbrt_bench.files import digest
from fbrt_bench.spec.code_sources import (
    MAIN,
    UNTRACKED_PACKAGES,
    Dotted,
    SourceFile,
    imports_in,
    parse,
)

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_INERT_DECORATORS = {"torch", "functools", "dataclasses", "dataclass", "cache", "lru_cache"}
_REFLECTION = {"globals", "eval", "exec", "vars", "inspect"}
_REFLECTIVE_ATTRIBUTES = {"__subclasses__", "__init_subclass__", "__dict__"}
_LONGEST_NAME = 8  # ends the search through packages that import their own names


class _Statement(NamedTuple):
    """A statement at the top of a module, or one name of an import there."""

    digest: str
    binds: frozenset[str]
    """The names that it defines."""
    uses: frozenset[Dotted]
    """The dotted names that it reads."""
    imports: tuple[tuple[str, Dotted], ...]
    is_import: bool
    acts: bool
    """Whether it does more than define names, as a patch does. It then always counts."""
    bases: tuple[Dotted, ...] = ()
    """Those of a class."""


def digest_class(name: str, sources: Mapping[str, SourceFile]) -> str:
    """Return the digest of a class of the main module."""
    reachable = find_reachable_statements(sources, [(MAIN, name)])
    counted = {m: [statement.digest for statement in found] for m, found in reachable.items()}
    unparsed = [source.text for source in sources.values() if not parse(source.text).body]
    return digest(name, {m: found for m, found in counted.items() if found}, _code_in(unparsed))


def find_reachable_statements(
    sources: Mapping[str, SourceFile],
    roots: Iterable[Dotted],
    *,
    entry_modules: Collection[str] = (),
    excluded: Collection[str] = (),
    follow_reflection: bool = True,
) -> dict[str, list[_Statement]]:
    """Return, by module, the statements that the names in `roots` refer to, directly or not.

    Every definition in `entry_modules` is a root too, as is any statement with a side effect.
    References to the dotted names in `excluded` are not followed. With `follow_reflection`, a use
    of `globals()` or the like reaches everything.
    """
    modules = {module: list_statements(module, source) for module, source in sources.items()}
    reached: dict[str, set[int]] = {module: set() for module in modules}
    seen: set[Dotted] = set()
    pending = list(roots)

    def add_statement(module: str, index: int) -> None:
        statement = modules[module][index]
        if index in reached[module] or any(f"{module}.{n}" in excluded for n in statement.binds):
            return
        reached[module].add(index)
        pending.extend((*module.split("."), *used) for used in statement.uses)
        if not statement.is_import:  # an import inside it, whose uses are not followed
            pending.extend(target for _, target in statement.imports)
        if follow_reflection and any(map(_is_reflective, statement.uses)):
            pending.extend(tuple(other.split(".")) for other in modules)

    for module, statements in modules.items():
        for index, statement in enumerate(statements):
            if statement.acts or (module in entry_modules and not statement.is_import):
                add_statement(module, index)
    while pending:
        if (dotted := pending.pop()[:_LONGEST_NAME]) in seen:
            continue
        seen.add(dotted)
        for length in range(1, len(dotted) + 1):
            module, rest = ".".join(dotted[:length]), dotted[length:]
            for index, statement in enumerate(modules.get(module, ())):
                imported = list(_through_import(statement, rest))
                if imported or not rest or rest[0] in statement.binds:
                    add_statement(module, index)
                    pending.extend(imported)
    return {m: [modules[m][index] for index in sorted(found)] for m, found in reached.items()}


def list_used_packages(name: str, sources: Mapping[str, SourceFile]) -> set[str]:
    """Return the third-party top-level modules that the class `name` of the main module uses."""
    reachable = find_reachable_statements(sources, [(MAIN, name)]).values()
    imported = {target[0] for found in reachable for s in found for _, target in s.imports}
    return imported - sources.keys() - UNTRACKED_PACKAGES


def digest_module(text: str) -> str:
    """Return the digest of a whole module."""
    return digest(_plain(parse(text)))


def derives_from(name: str, base: str, sources: Mapping[str, SourceFile]) -> bool:
    """Whether a class of the main module has one of our package's classes among its ancestors."""
    seen: set[Dotted] = set()
    wanted: list[Dotted] = [(MAIN, name)]
    while wanted:
        if (dotted := wanted.pop()[:_LONGEST_NAME]) in seen:
            continue
        if (dotted[0], dotted[-1]) == ("fbrt_bench", base):
            return True
        seen.add(dotted)
        for length in range(1, len(dotted)):
            module, rest = ".".join(dotted[:length]), dotted[length:]
            for statement in list_statements(module, sources[module]) if module in sources else ():
                wanted += _through_import(statement, rest)
                if rest[0] in statement.binds:
                    wanted += [(*dotted[:length], *parent) for parent in statement.bases]
    return False


def _code_in(texts: list[str]) -> list[str]:
    """The lines of modules that have a syntax error. An empty module has only comments."""
    lines = (line.strip() for text in texts for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _through_import(statement: _Statement, name: Dotted) -> Iterator[Dotted]:
    """Yield what `name` refers to if this import binds it. An empty name means the module."""
    for bound, target in statement.imports if statement.is_import else ():
        parts = tuple(bound.split("."))
        if bound == "*":
            yield (*target[:-1], *name)
        elif not name:
            yield target
        elif name[0] == parts[0]:  # `import a.b` binds `a`
            yield (*target[: len(target) - len(parts) + 1], *name[1:])
            if len(name) < len(parts):
                yield target


def _is_reflective(name: Dotted) -> bool:
    """Whether code that reads this name could reach a definition without naming it."""
    found = name[0] in _REFLECTION or _REFLECTIVE_ATTRIBUTES.intersection(name)
    return bool(found) or name[:2] == ("sys", "modules")


@lru_cache(maxsize=1024)
def list_statements(module: str, source: SourceFile) -> tuple[_Statement, ...]:
    """Return the top-level statements of `source`, with one for each name of an import."""
    statements = []
    for node in parse(source.text).body:
        imports = tuple(imports_in(node, module, source))
        if isinstance(node, ast.Import | ast.ImportFrom):
            none: frozenset[str] = frozenset()
            statements += [
                _Statement(digest(pair), none, frozenset(), (pair,), is_import=True, acts=False)
                for pair in imports
            ]
        elif not (_is_docstring(node) or _runs_only_as_script(node)):
            imports = tuple((n, t[:-1] if n == "*" else t) for n, t in imports)
            parts = digest(_plain(node)), _binds(node), frozenset(_uses(node)), imports
            bases = tuple(name for base in getattr(node, "bases", ()) for name in _uses(base))
            statements.append(_Statement(*parts, is_import=False, acts=_acts(node), bases=bases))
    return tuple(statements)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _runs_only_as_script(node: ast.stmt) -> bool:
    guarded = isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test)
    return guarded == "__name__ == '__main__'"


def _binds(node: ast.stmt) -> frozenset[str]:
    if isinstance(node, _DEFINITIONS):
        return frozenset([node.name])
    names = (n for n in ast.walk(node) if isinstance(n, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


def _uses(node: ast.AST) -> Iterator[Dotted]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes, node = [node.attr, *attributes], node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes)
    elif isinstance(node, _DEFINITIONS) and node.name in _REFLECTIVE_ATTRIBUTES:
        yield (node.name,)
    for child in ast.iter_child_nodes(node):
        yield from _uses(child)


def _acts(node: ast.stmt) -> bool:
    if isinstance(node, _DEFINITIONS):
        roots = {ast.unparse(d).partition("(")[0].partition(".")[0] for d in node.decorator_list}
        return bool(roots - _INERT_DECORATORS)  # such as a registry's
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return any(
            isinstance(part, ast.Call)
            or (isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store))
            for part in ast.walk(node)
        )
    return True


def _plain(node: object) -> object:
    """A tree as JSON, without docstrings or the empty fields that Python's versions differ in."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *(part for part in map(_plain, node.values) if part != "''")]
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.AST):
        fields = {name: _plain(value) for name, value in ast.iter_fields(node)}
        if not fields.get("is_lazy"):  # Python 3.15 gives every import this field
            fields.pop("is_lazy", None)
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node
