"""Rewrites a function so that its own control flow can be recorded.

Python lets a class define `+`, but not `if`, `for`, `while`, `and` or `not`. Each of
those becomes calls into _control.py around the same body, on the same lines.
"""

import ast
import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from kernelgen.language import _control
from kernelgen.language._recorder import KernelError

_F = TypeVar("_F", bound=Callable[..., Any])

_CONTROL = "_kernelgen_"
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef, ast.comprehension)

# @ stands for the construct's object, and NAMES for the variables that it assigns.
_IF = """
@ = _kernelgen_.If(HEAD, *ABOUT)
if @.is_recorded: NAMES = @.enter()
if @.takes_then: BODY
if @.is_recorded: NAMES = @.switch()
if @.takes_else: ELSE
if @.is_recorded: NAMES = @.leave()
"""
_FOR = """
@ = _kernelgen_.For(HEAD, *ABOUT)
for @item in @:
    if @.is_recorded: NAMES = @.entered
    TARGET = @item
    BODY
else: ELSE
if @.is_recorded: NAMES = @.leave()
"""
_WHILE = """
@ = _kernelgen_.While(*ABOUT)
while @.holds(@.mark(), HEAD): BODY
else: ELSE
if @.is_recorded:
    NAMES = @.enter()
    NAMES = @.test(HEAD)
    for _kernelgen_once in (0,): BODY
    NAMES = @.leave()
"""


def _within(
    nodes: Iterable[ast.AST], stops: tuple[type, ...] = ()
) -> Iterator[ast.AST]:
    """All that lies in those nodes' own scope."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES + stops):
            yield from _within(ast.iter_child_nodes(node), stops)


def _stored(nodes: Iterable[ast.AST], with_elements: bool = False) -> set[str]:
    names = set()
    for node in _within(nodes):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            while with_elements and isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names.add(node.id)
    return names


def _obstacle(node: ast.If | ast.For | ast.While) -> _control.Obstacle:
    body = node.body + node.orelse
    found = [
        (type(each).__name__.lower(), each.lineno)
        for each in _within(body, (ast.For, ast.While))
        if isinstance(each, ast.Break | ast.Continue)
    ]
    for each in _within(body):
        if isinstance(each, ast.Return | ast.Raise | ast.Try | ast.Yield):
            found.append((type(each).__name__.lower(), each.lineno))
        elif isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store):
            found.append(("an assignment to an attribute", each.lineno))
    if node.orelse and not isinstance(node, ast.If):
        found.append(("else", node.orelse[0].lineno))
    return min(found, key=lambda each: each[1], default=None)


def _at(node: ast.AST, model: ast.AST) -> Any:
    """Gives new nodes the first line of the one that they stand for."""
    for each in ast.walk(node):
        each.lineno = each.end_lineno = model.lineno  # type: ignore[attr-defined]
        each.col_offset = each.end_col_offset = 0  # type: ignore[attr-defined]
    return node


class _Filler(ast.NodeTransformer):
    def __init__(self, parts: dict[str, Any]) -> None:
        self._parts = parts

    def visit_Name(self, node: ast.Name) -> Any:
        return copy.deepcopy(self._parts.get(node.id, node))

    def visit_Expr(self, node: ast.Expr) -> Any:
        if isinstance(node.value, ast.Name):
            return self.visit_Name(node.value) or ast.copy_location(ast.Pass(), node)
        return self.generic_visit(node)


def _expression(template: str, model: ast.AST, **parts: ast.AST) -> Any:
    tree = _at(ast.parse(f"{_CONTROL}.{template}", mode="eval").body, model)
    return _Filler(parts).visit(tree)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file, self._count = file, 0
        self._locals: set[str] = set()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        outer = self._locals
        arguments = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
        self._locals = arguments | _stored(node.body)
        self.generic_visit(node)
        self._locals = outer
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        what = type(node).__name__.lower()
        raise KernelError(f"{what} cannot be in a kernel", (self._file, node.lineno))

    visit_Nonlocal = visit_Global

    def _construct(self, template: str, node: ast.If | ast.For | ast.While) -> Any:
        assigned = _stored(node.body + node.orelse, with_elements=True) & self._locals
        if isinstance(node, ast.For):
            assigned -= _stored([node.target])
        names = sorted(assigned)
        about = repr((names, _obstacle(node)))
        self.generic_visit(node)
        self._count += 1
        tree = _at(ast.parse(template.replace("@", f"{_CONTROL}{self._count}")), node)
        targets: Any = ast.parse(f"[{', '.join(names)}] = {about}").body[0]
        _at(targets, node)
        parts: dict[str, Any] = {"BODY": node.body, "ELSE": node.orelse}
        parts |= {"NAMES": targets.targets[0], "ABOUT": targets.value}
        if isinstance(node, ast.For):
            parts |= {"HEAD": node.iter, "TARGET": node.target}
        else:
            parts["HEAD"] = node.test
        return _Filler(parts).visit(tree).body

    def visit_If(self, node: ast.If) -> Any:
        return self._construct(_IF, node)

    def visit_For(self, node: ast.For) -> Any:
        return self._construct(_FOR, node)

    def visit_While(self, node: ast.While) -> Any:
        return self._construct(_WHILE, node)

    def visit_Assert(self, node: ast.Assert) -> Any:
        self.generic_visit(node)
        node.test = _expression("asserted(A)", node, A=node.test)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        form = ("both" if isinstance(node.op, ast.And) else "either") + "(A, lambda: B)"
        return functools.reduce(
            lambda a, b: _expression(form, node, A=a, B=b), node.values
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            return _expression("negate(A)", node, A=node.operand)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        form = "choose(A, lambda: B, lambda: C)"
        return _expression(form, node, A=node.test, B=node.body, C=node.orelse)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) == 1:
            return node
        a, b = ast.Name("a"), ast.Name("b")
        links = ", ".join(
            f"(lambda a, b: {ast.unparse(ast.Compare(a, [op], [b]))}, lambda: B{i})"
            for i, op in enumerate(node.ops)
        )
        operands = {f"B{i}": each for i, each in enumerate(node.comparators)}
        return _expression(f"chain(A, {links})", node, A=node.left, **operands)

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in _control._BUILTINS:
            node.func = _expression(f"builtin({node.func.id!r}, A)", node, A=node.func)
        return node


def _definition(code: types.CodeType) -> ast.FunctionDef | ast.Lambda | None:
    lines, _ = inspect.findsource(code)
    found: list[ast.FunctionDef | ast.Lambda] = []
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            found += [node] * (node.lineno == code.co_firstlineno)
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = (node.decorator_list[0] if node.decorator_list else node).lineno
            found += [node] * (first == code.co_firstlineno)
    # Of two lambdas on one line, either might be meant.
    return found[0] if len(found) == 1 else None


def function(original: _F) -> _F:
    """Lets a kernel's helper loop and branch on what only the GPU knows."""
    if not isinstance(original, types.FunctionType):
        raise TypeError(f"{original!r} is not a Python function")
    code = original.__code__
    if _CONTROL in code.co_freevars:
        return original
    try:
        node = _definition(code)
    except (OSError, SyntaxError):
        node = None
    # It still has operators, and is told if it needs more.
    if node is None:
        return original

    if isinstance(node, ast.FunctionDef):
        node.decorator_list = []
    rewritten = _Rewriter(code.co_filename).visit(node)
    free = ", ".join([_CONTROL, *code.co_freevars])
    module = ast.parse(f"def outer({free}): {_CONTROL}")
    outer: Any = module.body[0]
    if isinstance(node, ast.Lambda):
        outer.body[0].value = rewritten
    else:
        # A function that calls itself finds its name where the original did.
        outer.body, rewritten.name = [rewritten], f"{code.co_name} "

    made = compile(module, code.co_filename, "exec")
    for name in "outer", getattr(rewritten, "name", "<lambda>"):
        made = [c for c in made.co_consts if getattr(c, "co_name", "") == name][-1]
    cells = dict(zip(code.co_freevars, original.__closure__ or (), strict=True))
    cells[_CONTROL] = types.CellType(_control)
    result = types.FunctionType(
        made.replace(co_name=code.co_name),
        original.__globals__,
        argdefs=original.__defaults__,
        closure=tuple(cells[name] for name in made.co_freevars),
    )
    result.__kwdefaults__ = original.__kwdefaults__
    return functools.update_wrapper(result, original)  # type: ignore[return-value]
