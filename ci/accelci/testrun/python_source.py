"""What fingerprints need to know about a Python file, from its syntax tree."""

import ast
import warnings
from pathlib import Path

_TEST_LIBRARIES = {"pytest", "unittest", "testing"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def tree_of(path: Path) -> ast.Module | None:
    """Parse a file, or return None: the tests' Python may accept syntax that ours does not."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def is_empty(tree: ast.Module) -> bool:
    statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
    return not statements


def is_for_testing(tree: ast.Module) -> bool:
    """Tell whether a module uses a test library, or defines a function named `assert...`."""
    for node in ast.walk(tree):
        match node:
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)) | ast.Attribute(attr=name):
                if not _TEST_LIBRARIES.isdisjoint(name.split(".")):
                    return True
            case ast.FunctionDef(name=name) if name.startswith("assert"):
                return True
    return False


def has_a_check(tree: ast.Module) -> bool:
    """Tell whether some function exists only to check: it asserts, and returns no value."""
    for function in (node for node in ast.walk(tree) if isinstance(node, _Function)):
        nodes = list(ast.walk(function))
        returns = any(isinstance(node, ast.Return) and node.value for node in nodes)
        if any(map(_asserts, nodes)) and not returns and not function.name.startswith("__"):
            return True
    return False


def _asserts(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name.lower().startswith("assert")
    return isinstance(node, ast.Assert)


def ends_its_function(tree: ast.Module, line: int) -> bool:
    """Tell whether the line is in its function's last statement, so that nothing runs after it."""
    functions = (node for node in ast.walk(tree) if isinstance(node, _Function))
    around = [each for each in functions if each.lineno <= line <= (each.end_lineno or 0)]
    if not around:
        return False
    last = max(around, key=lambda function: function.lineno).body[-1]
    while isinstance(last, ast.With):
        last = last.body[-1]
    return isinstance(last, ast.Assert | ast.Expr | ast.Return) and last.lineno <= line
