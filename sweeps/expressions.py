"""Arithmetic and comparisons on parameters, at a cost that is bounded whatever is written."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import simpleeval

from sweeps.values import SCALARS

MOST_CHARACTERS = 1000
MOST_BITS = 1024

_CONSTANTS = {"true": True, "false": False, "null": None}
_EVALUATION_ERRORS = (ArithmeticError, TypeError, LookupError, RecursionError, simpleeval.InvalidExpression)
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.List, ast.Tuple, ast.Call, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.boolop, ast.cmpop, ast.Load),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.USub, ast.UAdd, ast.Not),
)


def _arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(left: Any, right: Any) -> Any:
        if operation is operator.add and isinstance(left, str) and isinstance(right, str):
            if len(left) + len(right) > 10 * MOST_CHARACTERS:
                raise ValueError(f"its text would be over {10 * MOST_CHARACTERS:,} characters long")
            return left + right
        for value in (left, right):
            if not isinstance(value, int | float):
                raise ValueError(f"{value!r} is not a number")
        if operation is operator.pow and left and right * math.log2(abs(left)) > MOST_BITS:
            raise ValueError(f"{left} ** {right} is over the limit of {MOST_BITS} bits")
        result = operation(left, right)
        if isinstance(result, complex):
            raise ValueError("its result is not a real number")
        if isinstance(result, int) and result.bit_length() > MOST_BITS:
            raise ValueError(f"its result has {result.bit_length()} bits, and the limit is {MOST_BITS}")
        return result

    return checked


def _round(value: float, digits: int | None = None) -> float:
    return round(value, digits and max(-308, min(digits, 308)))


_OPERATORS = simpleeval.DEFAULT_OPERATORS | {
    ast.Add: _arithmetic(operator.add),
    ast.Sub: _arithmetic(operator.sub),
    ast.Mult: _arithmetic(operator.mul),
    ast.Div: _arithmetic(operator.truediv),
    ast.FloorDiv: _arithmetic(operator.floordiv),
    ast.Mod: _arithmetic(operator.mod),
    ast.Pow: _arithmetic(operator.pow),
}
_FUNCTIONS: dict[str, Any] = {
    **{function.__name__: function for function in (abs, min, max, len, int, float)},
    **{name: getattr(math, name) for name in ("sqrt", "log", "log2", "log10", "exp", "ceil", "floor")},
    "round": _round,
}


class _Names(ast.NodeTransformer):
    """Turns `model.width` and `param("batch-size")` into plain names, and gathers all names."""

    def __init__(self) -> None:
        self.found: set[str] = set()

    def _name(self, name: str) -> ast.AST:
        self.found.add(name)
        return ast.Name(name, ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else self._name(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._name(ast.unparse(node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func)
        if name == "param" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._name(str(node.args[0].value))
        if name not in _FUNCTIONS:
            raise ValueError(f"there is no function '{name}'. Choose from: {', '.join(_FUNCTIONS)}.")
        node.args = [self.visit(argument) for argument in node.args]
        return node


class Expression:
    """An expression over parameters. Reading it and evaluating it both raise ValueError with a message for the user."""

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise ValueError(
                f"it has {len(text):,} characters, and an expression may have {MOST_CHARACTERS:,}."
            )
        self.text = " ".join(text.splitlines()).strip()
        names = _Names()
        try:
            body = ast.parse(self.text, mode="eval").body
            if not all(isinstance(node, _SYNTAX) for node in ast.walk(body)):
                raise SyntaxError
            self._tree = names.visit(body)
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(
                f"'{self.text}' is not an expression. Use parameters without braces, numbers, quoted text, "
                "+ - * / // % **, comparisons (== for equal), and, or, not, in, and `a if test else b`."
            ) from None
        self.names = names.found
        self.is_comparison = any(isinstance(node, ast.Compare | ast.Not) for node in ast.walk(self._tree))
        constants = (node.value for node in ast.walk(self._tree) if isinstance(node, ast.Constant))
        self.numbers = [value for value in constants if isinstance(value, int | float)]
        self._evaluator = simpleeval.EvalWithCompoundTypes(_OPERATORS, dict(_FUNCTIONS))
        self._remembered = functools.lru_cache(maxsize=4096, typed=True)(self._evaluate)

    def __call__(self, params: Mapping[str, Any]) -> Any:
        if missing := self.names - params.keys():
            raise ValueError(f"'{missing.pop()}' has no value there. Give it one in `params`")
        values = [params[name] for name in self.names]  # most points of a grid share them with another
        result = (self._remembered if SCALARS.issuperset(map(type, values)) else self._evaluate)(*values)
        return list(result) if isinstance(result, list | tuple) else result

    def or_else(self, default: Any, params: Mapping[str, Any], optional: Collection[str]) -> Any:
        """Evaluate it with null for the `optional` names that have no value; if that fails, return `default`."""
        if not (absent := self.names.intersection(optional) - params.keys()):
            return self(params)
        try:
            return self({**params, **dict.fromkeys(absent)})
        except ValueError:
            return default

    def _evaluate(self, *values: Any) -> Any:
        self._evaluator.names = dict(zip(self.names, values, strict=True))
        try:
            result = self._evaluator.eval(self.text, previously_parsed=self._tree)
        except _EVALUATION_ERRORS as error:
            raise ValueError(str(error)) from None
        # Lists of lists could otherwise double in size with each derived parameter.
        if isinstance(result, list | tuple) and any(isinstance(item, list | tuple | dict) for item in result):
            raise ValueError("a list that it gives may hold only numbers and text")
        return result


parsed = functools.lru_cache(256)(Expression)  # for a text that a launch has checked
