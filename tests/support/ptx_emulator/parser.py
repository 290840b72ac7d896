"""PTX text to the objects of `syntax`, with every name bound to its declaration."""

import math
import re
from collections import ChainMap

from .errors import UnsupportedPtxError
from .syntax import (
    DYNAMIC_SIZE,
    Address,
    Builtin,
    Function,
    Instruction,
    Label,
    Literal,
    Negated,
    Register,
    Variable,
)

NAME = r"[A-Za-z_$%][\w$]*"
TYPE = r"pred|[bsu](?:8|16|32|64)|f(?:16|32|64)"
LINKAGE = r"(?:\.(?:visible|extern|weak|common)\s+)*"
COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
IGNORED = re.compile(
    r"\.(?:version|target|address_size|file|loc)\b[^\n]*|\.pragma[^;]*;"
    r"|\.section[^{]*\{[^}]*\}|;"
)
HEADER = re.compile(
    rf"{LINKAGE}\.(entry|func)\s*(?:\(([^)]*)\))?\s*({NAME})\s*(?:\(([^)]*)\))?([^{{;]*)([{{;])"
)
VARIABLE = re.compile(
    rf"{LINKAGE}\.(global|const|shared|local|param)\s+(?:\.align\s+(\d+)\s+)?\.({TYPE})\s+"
    rf"(?:\.ptr\s+(?:\.global\s+)?(?:\.align\s+\d+\s+)?)?({NAME})(?:\[(\d*)\])?\s*(?:=([^;]*))?"
)
REGISTERS = re.compile(rf"\.reg\s*\.({TYPE})\s+(.*)", re.S)
INSTRUCTION = re.compile(rf"(?:@(!?{NAME})\s+)?([a-z][\w.:]*)\s*(.*)", re.S)
OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^]]*\]|[^,\s][^,]*")
LABEL = re.compile(rf"({NAME})\s*:(?!:)")
BRACE = re.compile(r"[{}]")
STATEMENT = re.compile(r"([^;]*);")
WHITESPACE = re.compile(r"\s*")


def parse_entry(ptx):
    """Return the module's only kernel. Its operands reference the functions and variables used."""
    cursor, names = Cursor(ptx), ChainMap()
    while not cursor.is_at_end():
        if cursor.consume_match(IGNORED):
            continue
        if header := cursor.consume_match(HEADER):
            parse_function(header, cursor, names)
        else:
            variable = parse_variable(cursor.read_statement())
            names[variable.name] = variable
    entries = [item for item in names.values() if isinstance(item, Function) and item.is_entry]
    if len(entries) != 1:
        raise UnsupportedPtxError(f"expected one .entry, found {len(entries)}")
    return entries[0]


class Cursor:
    """A position in the text, and its line number."""

    def __init__(self, ptx):
        self.text = COMMENT.sub(lambda match: "\n" * match[0].count("\n"), ptx.rstrip("\0"))
        self.position, self.line = 0, 1
        self.advance_to(0)

    def advance_to(self, end):
        end = WHITESPACE.match(self.text, end).end()
        self.line += self.text.count("\n", self.position, end)
        self.position = end

    def is_at_end(self):
        return self.position == len(self.text)

    def consume_match(self, pattern):
        match = pattern.match(self.text, self.position)
        if match:
            self.advance_to(match.end())
        return match

    def read_statement(self):
        if match := self.consume_match(STATEMENT):
            return match[1].strip()
        raise UnsupportedPtxError(f"unfinished statement at PTX line {self.line}")


def parse_function(header, cursor, names):
    kind, results, name, parameters, directives, opener = header.groups()
    function = names.setdefault(name, Function(name, is_entry=kind == "entry"))
    if opener == ";":
        return
    function.results = [parse_variable(text) for text in split_commas(results or "")]
    function.parameters = [parse_variable(text) for text in split_commas(parameters or "")]
    if bound := re.search(r"\.(?:max|req)ntid\s+([\d,\s]+)", directives):
        function.max_threads = math.prod(int(extent) for extent in split_commas(bound[1]))
    scope = names.new_child({item.name: item for item in function.results + function.parameters})
    # A branch may name a later label, so operands are bound once the whole body is read.
    statements = list(read_body(cursor, scope, function))
    function.body = [
        item if isinstance(item, Label) else parse_instruction(*item) for item in statements
    ]


def read_body(cursor, scope, function):
    """Record declarations in their scopes; yield labels, and instructions as yet unparsed."""
    outer_depth = len(scope.maps) - 1
    while len(scope.maps) > outer_depth:
        line = cursor.line
        if brace := cursor.consume_match(BRACE):
            scope = scope.new_child() if brace[0] == "{" else scope.parents
        elif label := cursor.consume_match(LABEL):
            yield scope.maps[0].setdefault(label[1], Label())
        elif not cursor.consume_match(IGNORED):
            text = cursor.read_statement()
            if registers := REGISTERS.fullmatch(text):
                scope.update(declare_registers(*registers.groups()))
            elif text.startswith("."):
                variable = parse_variable(text)
                scope[variable.name] = variable
                function.variables.append(variable)
            else:
                yield text, scope, line


def declare_registers(type_name, declarators):
    for declarator in split_commas(declarators):
        stem, _, length = declarator.rstrip(">").partition("<")
        for suffix in range(int(length)) if length else [""]:
            yield f"{stem}{suffix}", Register(type_name)


def parse_variable(text):
    match = VARIABLE.fullmatch(text)
    if not match:
        raise UnsupportedPtxError(f"unknown declaration: {text[:200]}")
    space, alignment, type_name, name, length, initializer = match.groups()
    itemsize = int(type_name[1:]) // 8
    values = [parse_literal(item) for item in split_commas((initializer or "").strip("{} \n\t"))]
    initial = b"".join((item.bits % 256**itemsize).to_bytes(itemsize, "little") for item in values)
    size = DYNAMIC_SIZE if length == "" else itemsize * int(length or 1)
    return Variable(name, space, type_name, size, int(alignment or itemsize), initial)


def parse_instruction(text, scope, line):
    match = INSTRUCTION.fullmatch(text)
    if not match:
        raise UnsupportedPtxError(f"unknown statement at PTX line {line}: {text}")
    guard, mnemonic, operands = match.groups()
    opcode, *suffixes = mnemonic.split(".")
    types = [suffix for suffix in suffixes if re.fullmatch(TYPE, suffix)]
    return Instruction(
        opcode=opcode,
        modifiers=[suffix for suffix in suffixes if suffix not in types],
        types=types,
        operands=[parse_operand(item.strip(), scope) for item in OPERAND.findall(operands)],
        guard=guard and parse_operand(guard, scope),
        line=line,
        text=" ".join(text.split()),
    )


def parse_operand(text, scope):
    if text[0] in "{(":
        return [parse_operand(item, scope) for item in split_commas(text[1:-1])]
    if text[0] == "[":
        base, _, offset = text[1:-1].partition("+")
        return Address(parse_operand(base.strip(), scope), int(offset.strip() or "0", 0))
    if "|" in text:
        return [parse_operand(item.strip(), scope) for item in text.split("|")]
    if text[0] == "!":
        return Negated(parse_operand(text[1:], scope))
    if text[0] in "-0123456789":
        return parse_literal(text)
    return scope.get(text) or Builtin(text)


def parse_literal(text):
    if float_type := {"0f": "f32", "0d": "f64"}.get(text[:2].lower()):
        return Literal(int(text[2:], 16), float_type)
    try:
        return Literal(int(text.rstrip("U"), 0))
    except ValueError:
        raise UnsupportedPtxError(f"unknown constant: {text}") from None


def split_commas(text):
    return [item.strip() for item in text.split(",") if item.strip()]
