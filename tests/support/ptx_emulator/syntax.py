"""The parts of a PTX module. Declarations compare by identity, since scopes reuse names."""

from dataclasses import dataclass, field

#: Marks the shared variable whose size is set at launch. The runtime has the same constant.
DYNAMIC_SIZE = 2**32 - 1


@dataclass(eq=False)
class Register:
    type: str


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int
    alignment: int
    initial_bytes: bytes = b""


@dataclass(eq=False)
class Label:
    pass


@dataclass
class Literal:
    """An integer, or the bits of a float if `float_type` is set."""

    bits: int
    float_type: str | None = None


@dataclass
class Builtin:
    """A name that no declaration binds: a special register, or the sink `_`."""

    name: str


@dataclass
class Negated:
    predicate: Register


@dataclass
class Address:
    base: Register | Variable | Literal
    offset: int


@dataclass
class Instruction:
    """One statement. A vector, an argument list or a pair `a|b` is a list of operands."""

    opcode: str
    modifiers: list[str]
    types: list[str]
    operands: list
    guard: Register | Negated | None
    line: int
    text: str


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool = False
    results: list[Variable] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    body: list[Instruction | Label] | None = None
    max_threads: int = 1024
