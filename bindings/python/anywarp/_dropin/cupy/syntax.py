"""Parses the part of CUDA C that the kernels are written in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple


class Refusal(Exception):
    """Why a kernel cannot be run, as a clause about it."""


class Node(NamedTuple):
    kind: str
    text: str = ""
    parts: tuple[Node, ...] = ()


class Function(NamedTuple):
    parameters: tuple[Node, ...]
    # The file's constants, and then the kernel's own statements.
    body: Node
    # Each whole number in the text. Where a kernel treats one place differently, it is next to one of these.
    numbers: frozenset[int]


_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_TOKEN = re.compile(
    r'"[^"\n]*"|0[xX]\w+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\w*|\w+|<<=|>>=|\+\+|--|&&|\|\||<<|>>|[-+*/%&|^<>=!]=|\S'
)
_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"]
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}
_QUALIFIERS = {"const", "constexpr", "volatile", "register", "signed", "extern", "__restrict__", "__restrict"}
# A type is the first of these that it mentions, so `unsigned long int` is a size_t.
_TYPES = {
    **{name: name for name in ("double", "float", "half", "char", "bool")},
    "__half": "half",
    "size_t": "size_t",
    "long": "long",
    "int64_t": "long",
    "unsigned": "unsigned",
    "uint32_t": "unsigned",
    "int": "int",
    "int32_t": "int",
}
_TYPE_WORDS = {*_TYPES, *_QUALIFIERS, "__shared__"}
_MOST_TOKENS = 200_000
NOTHING = Node("block")

_Macros = dict[str, tuple["list[str] | None", list[str]]]


def _closing(tokens: Sequence[str], start: int) -> int:
    """Where the bracket at `start` closes."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in ("(", "{", "[")) - (tokens[at] in (")", "}", "]"))
        if depth == 0:
            return at
    raise Refusal("a bracket in it is never closed")


def _split(tokens: Sequence[str]) -> list[list[str]]:
    """At the commas that are outside brackets."""
    pieces: list[list[str]] = [[]]
    at = 0
    while at < len(tokens):
        end = _closing(tokens, at) + 1
        if tokens[at] == ",":
            pieces.append([])
        else:
            pieces[-1] += tokens[at:end]
        at = end
    return pieces


def _expanded(tokens: Sequence[str], macros: _Macros) -> list[str]:
    result: list[str] = []
    at = 0
    while at < len(tokens):
        name = tokens[at]
        at += 1
        parameters, body = macros.get(name, (None, []))
        if name not in macros or (parameters is not None and "(" not in tokens[at : at + 1]):
            result.append(name)
            continue
        if parameters is not None:
            end = _closing(tokens, at)
            given = {key: _expanded(each, macros) for key, each in zip(parameters, _split(tokens[at + 1 : end]))}
            body, at = [token for each in body for token in given.get(each, [each])], end + 1
        result += _expanded(body, {key: macro for key, macro in macros.items() if key != name})
        if len(result) > _MOST_TOKENS:
            raise Refusal("its macros are too long")
    return result


def _tokens(source: str) -> list[str]:
    macros: _Macros = {}
    tokens: list[str] = []
    text = _COMMENT.sub(" ", source.replace("\\\n", ""))
    for piece in re.split(r"(?m)^[ \t]*(#.*)$", text):
        definition = re.match(r"#\s*define\s+(\w+)(?:\(([^)]*)\))?(.*)", piece)
        if definition:
            name, parameters, body = definition.groups()
            macros[name] = None if parameters is None else re.findall(r"\w+", parameters), _TOKEN.findall(body)
        elif not piece.startswith("#"):
            tokens += _expanded(_TOKEN.findall(piece), macros)
        elif not re.match(r"#\s*(pragma|include\s*(<|\"cuda))", piece):
            raise Refusal(f"anywarp does not read its {piece.strip()!r}")
    return tokens


class _Parser:
    def __init__(self, tokens: Sequence[str]) -> None:
        self._tokens, self._at = tokens, 0

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead] if self._at + ahead < len(self._tokens) else ""

    def _accept(self, token: str) -> bool:
        is_next = self._peek() == token
        self._at += is_next
        return is_next

    def _unread(self) -> Refusal:
        return Refusal(f"anywarp does not read its {' '.join(self._tokens[max(self._at - 3, 0) : self._at + 4])!r}")

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unread()

    def _next(self) -> str:
        self._at += 1
        return self._peek(-1)

    def _name(self) -> str:
        if not self._peek().isidentifier():
            raise self._unread()
        return self._next()

    def _type(self) -> str:
        words = set()
        while self._peek() in _TYPE_WORDS:
            words.add(self._next())
        name = next((name for word, name in _TYPES.items() if word in words), None)
        if name is None:
            raise self._unread()
        return "shared " * ("__shared__" in words) + ("size_t" if {"unsigned", "long"} <= words else name)

    def _star(self) -> str:
        star = "*" * self._accept("*")
        while self._peek() in _QUALIFIERS:
            self._next()
        return star

    def parameter(self) -> Node:
        kind = Node("type", self._type() + self._star())
        name = self._name()
        self.expect("")
        return Node("variable", name, (kind,))

    def _declaration(self) -> Node:
        base, declared = self._type(), list[Node]()
        while not declared or self._accept(","):
            kind, name = Node("type", base + self._star()), self._name()
            if self._accept("["):
                size = () if self._peek() == "]" else (self._assignment(),)
                self.expect("]")
                declared.append(Node("array", name, (kind, *size)))
            else:
                declared.append(Node("variable", name, (kind, self._assignment()) if self._accept("=") else (kind,)))
        self.expect(";")
        return Node("declarations", "", tuple(declared))

    def _until(self, end: str, otherwise: Node) -> Node:
        node = otherwise if self._peek() == end else self._expression()
        self.expect(end)
        return node

    def _condition(self) -> Node:
        self.expect("(")
        return self._until(")", NOTHING)

    def statement(self) -> Node:
        if self._peek() in _TYPE_WORDS:
            return self._declaration()
        if self._accept("{"):
            statements = []
            while not self._accept("}"):
                statements.append(self.statement())
            return Node("block", "", tuple(statements))
        if self._accept("if"):
            return Node(
                "if", "", (self._condition(), self.statement(), self.statement() if self._accept("else") else NOTHING)
            )
        if self._accept("while"):
            return Node("loop", "", (self._condition(), NOTHING, self.statement()))
        if self._accept("for"):
            self.expect("(")
            start, condition = self.statement(), self._until(";", Node("number", "1"))
            return Node(
                "block", "", (start, Node("loop", "", (condition, self._until(")", NOTHING), self.statement())))
            )
        if self._peek() in ("return", "break", "continue"):
            jump = Node("jump", self._next())
            self.expect(";")
            return jump
        return self._until(";", NOTHING)

    def _expression(self) -> Node:
        node = self._assignment()
        return Node("comma", "", (node, self._expression())) if self._accept(",") else node

    def _assignment(self) -> Node:
        node = self._binary(0)
        if self._accept("?"):
            return Node("choice", "", (node, self._until(":", NOTHING), self._assignment()))
        if self._peek() not in _ASSIGNMENTS:
            return node
        sign, value = self._next()[:-1], self._assignment()
        if not sign and value[:2] == ("binary", "+") and value.parts[0] == node:
            sign, value = "+", value.parts[1]
        return Node("assign", sign, (node, value))

    def _binary(self, level: int) -> Node:
        node = self._unary()
        while _PRECEDENCE.get(self._peek(), -1) >= level:
            sign = self._next()
            node = Node("binary", sign, (node, self._binary(_PRECEDENCE[sign] + 1)))
        return node

    def _unary(self) -> Node:
        if self._peek() in ("++", "--"):
            return Node("assign", self._next()[0], (self._unary(), Node("number", "1")))
        if self._accept("*"):
            return Node("index", "", (self._unary(), Node("number", "0")))
        if self._peek() in ("+", "-", "!", "&"):
            return Node("unary", self._next(), (self._unary(),))
        if self._peek() == "(" and self._peek(1) in _TYPE_WORDS and self._peek(2) != "(":
            self._next()
            kind = self._type() + self._star()
            self.expect(")")
            return Node("cast", kind, (self._unary(),))
        node = self._primary()
        while self._peek() in ("[", "++", "--"):
            sign = self._next()
            if sign == "[":
                node = Node("index", "", (node, self._until("]", NOTHING)))
            else:
                changed = Node("assign", sign[0], (node, Node("number", "1")))
                node = Node("binary", "-" if sign == "++" else "+", (changed, Node("number", "1")))
        return node

    def _primary(self) -> Node:
        if self._peek() == "(":
            return self._condition()
        if re.match(r"\.?\d", self._peek()):
            return Node("number", self._next())
        if self._peek() in _TYPES:
            return Node("cast", self._type(), (self._condition(),))
        name = self._name()
        if name in ("static_cast", "reinterpret_cast"):
            self.expect("<")
            kind = self._type() + self._star()
            self.expect(">")
            return Node("cast", kind, (self._condition(),))
        if self._accept("."):
            return Node("name", f"{name}.{self._name()}")
        if not self._accept("("):
            return Node("name", name)
        arguments: list[Node] = []
        while not self._accept(")"):
            if arguments:
                self.expect(",")
            arguments.append(self._assignment())
        return Node("call", name, tuple(arguments))


def _items(tokens: Sequence[str]) -> list[Sequence[str]]:
    """The file's declarations and functions."""
    items, start, at = [], 0, 0
    while at < len(tokens):
        is_wrapper = tokens[at] == "}" or list(tokens[start : at + 1]) == ["extern", '"C"', "{"]
        at = at + 1 if is_wrapper else _closing(tokens, at) + 1
        if tokens[at - 1] in (";", "}", "{"):
            items += [] if is_wrapper else [tokens[start:at]]
            start = at
    return items


@lru_cache(maxsize=64)
def parse(source: str, name: str) -> Function:
    constants, others = [], set()
    for item in _items(_tokens(source)):
        head = item[: item.index("{")] if "{" in item else []
        if "__global__" in head and name in head:
            break
        if head:
            others |= {word for word, after in zip(head, head[1:]) if after == "("}
        elif item[-1] == ";" and "=" in item:
            constants.append(_Parser([word for word in item if word not in ("static", "__device__")]).statement())
    else:
        raise Refusal("its source has no kernel of that name")
    start, body = head.index(name) + 1, item[len(head) :]
    if others.intersection(body):
        raise Refusal(f"it calls its own function {min(others.intersection(body))}")
    parameters = tuple(_Parser(each).parameter() for each in _split(head[start + 1 : _closing(head, start)]) if each)
    numbers = frozenset(int(token) for token in body if token.isdecimal() and len(token) < 12)
    return Function(parameters, Node("block", "", (*constants, _Parser(body).statement())), numbers)
