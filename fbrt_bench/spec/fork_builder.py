"""Removing from the model builder of an Ultralytics fork the code for layers that a model lacks.

Adding a layer to a fork edits `parse_model`, which must not change the keys of other models.
"""

import ast
from collections.abc import Collection

BUILDER_NAMES = ("parse_model", "DetectionModel", "RTDETRDetectionModel")
"""The definitions of `ultralytics.nn.tasks` that build and run a detector."""


def remove_unused_layers(text: str, unused_layers: Collection[str]) -> str:
    """Return the module `text` without its references and branches for `unused_layers`."""
    return ast.unparse(_LayerRemover(unused_layers).visit(ast.parse(text)))


class _LayerRemover(ast.NodeTransformer):
    def __init__(self, unused_layers: Collection[str]) -> None:
        self._unused_layers = unused_layers

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Remove unused layers from set, tuple and list literals."""
        if isinstance(node, ast.Set | ast.Tuple | ast.List):
            node.elts = [element for element in node.elts if not self._is_unused(element)]
        super().generic_visit(node)
        if getattr(node, "body", None) == [] and not isinstance(node, ast.Module):
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
        return node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        """Replace a branch that only unused layers take by its `else` branch."""
        is_unreachable = self._tests_for_unused_layers(node.test)
        self.generic_visit(node)
        return node.orelse if is_unreachable else node

    def _tests_for_unused_layers(self, test: ast.expr) -> bool:
        match test:
            case ast.Compare(ops=[ast.Is() | ast.Eq() | ast.In()], comparators=[layers]):
                return self._is_unused(layers)
            case ast.Call(func=ast.Name(id="isinstance"), args=[_, layers]):
                return self._is_unused(layers)
            case ast.BoolOp(op=ast.And(), values=operands):
                return any(map(self._tests_for_unused_layers, operands))
            case ast.BoolOp(op=ast.Or(), values=operands):
                return all(map(self._tests_for_unused_layers, operands))
        return False

    def _is_unused(self, node: ast.expr) -> bool:
        """Return whether `node` is an unused layer's name, or a collection of only such names."""
        match node:
            case ast.Name(id=name):
                return name in self._unused_layers
            case ast.Set(elts=elements) | ast.Tuple(elts=elements) | ast.List(elts=elements):
                return bool(elements) and all(map(self._is_unused, elements))
            case ast.Call(func=ast.Name(id="frozenset" | "set"), args=[layers]):
                return self._is_unused(layers)
        return False
