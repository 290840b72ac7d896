"""C++ for reading and writing PTX operands."""

from .errors import UnsupportedPtxError
from .syntax import Builtin, Function, Label, Literal, Negated, Register, Variable

SPECIAL_REGISTERS = {
    "%tid.x": "thread_index",
    "%ntid.x": "block_size",
    "%ctaid.x": "block_index",
    "%nctaid.x": "grid_size",
    "%laneid": "(thread_index & 31)",
    "%warpid": "(thread_index >> 5)",
    "%lanemask_lt": "((1u << (thread_index & 31)) - 1)",
    "%dynamic_smem_size": "dynamic_shared_size",
    "WARP_SZ": "32",
    **{f"%{name}.{axis}": "0" for name in ("tid", "ctaid") for axis in "yz"},
    **{f"%{name}.{axis}": "1" for name in ("ntid", "nctaid") for axis in "yz"},
}


def get_bit_width(ptx_type):
    return int(ptx_type[1:])


def is_float(ptx_type):
    return ptx_type[0] == "f"


def get_value_type(ptx_type):
    """Return the C++ type for arithmetic on a PTX type. float16 is computed as double."""
    return {"pred": "bool", "f16": "f64"}.get(ptx_type, ptx_type.replace("b", "u"))


def get_storage_type(ptx_type):
    """Return the C++ type that stores a register."""
    return get_value_type(ptx_type) if ptx_type in ("pred", "f32", "f64") else f"u{ptx_type[1:]}"


def reinterpret_bits(expression, source, target):
    """Move bits between C++ types, truncating or extending integers."""
    if source == target:
        return expression
    if is_float(source):
        expression = f"BIT_CAST(u{source[1:]}, {expression})"
    if is_float(target):
        return f"BIT_CAST({target}, (u{target[1:]}){expression})"
    return f"({target}){expression}"


class Symbols:
    """Numbers declarations by first use. PTX names hold object ids, which would defeat caching."""

    def __init__(self):
        self.groups = {}

    def get_group(self, group):
        return self.groups.setdefault(group, {})

    def get_index(self, group, item):
        indices = self.get_group(group)
        return indices.setdefault(item, len(indices))

    def get_name(self, item):
        group = {Register: "r", Label: "label", Function: "function"}.get(type(item))
        group = group or ("param" if item.space == "param" else "global")
        return f"{group}{self.get_index(group, item)}"

    def get_address(self, variable):
        if variable.space in ("shared", "local"):
            return f"VARIABLE_ADDRESS({self.get_index(variable.space, variable)})"
        return f"(u64){self.get_name(variable)}"


class Operands:
    """The interface of one instruction for its handler. Operands are positions or objects."""

    def __init__(self, instruction, symbols, flushed_registers):
        self.symbols, self.flushed_registers = symbols, flushed_registers
        self.opcode, self.line = instruction.opcode, instruction.line
        self.modifiers, self.types = instruction.modifiers, instruction.types
        self.items = instruction.operands
        self.type = self.types[-1] if self.types else None

    def has_modifier(self, modifier):
        return modifier in self.modifiers

    def find_modifier(self, options, default=None):
        return next((modifier for modifier in self.modifiers if modifier in options), default)

    def get_elements(self, position):
        item = self.items[position]
        return item if isinstance(item, list) else [item]

    def read_sources(self):
        return [self.read(item) for item in self.items[1:]]

    def read(self, operand, ptx_type=None):
        operand = self.items[operand] if isinstance(operand, int) else operand
        ptx_type = ptx_type or self.type
        if ptx_type == "f16":
            return f"widen_half({self.read(operand, 'u16')})"
        value = reinterpret_bits(*self.resolve_operand(operand), get_value_type(ptx_type))
        if ptx_type == "f32" and self.has_modifier("ftz"):
            known = isinstance(operand, Register) and operand in self.flushed_registers
            return value if known else f"flush({value})"
        return value

    def resolve_operand(self, operand):
        """Return the operand's C++ expression, and that expression's type."""
        match operand:
            case Register():
                return self.symbols.get_name(operand), get_storage_type(operand.type)
            case Literal(bits, None):
                return f"{bits % 2**64}ul", "u64"
            case Literal(bits, "f64") if self.type == "f32":
                return f"(f32)BIT_CAST(f64, {bits}ul)", "f32"
            case Literal(bits, float_type):
                return reinterpret_bits(f"{bits}ul", "u64", float_type), float_type
            case Negated(predicate):
                return f"!{self.symbols.get_name(predicate)}", "bool"
            case Variable():
                return self.symbols.get_address(operand), "u64"
            case Builtin(name) if name in SPECIAL_REGISTERS:
                return SPECIAL_REGISTERS[name], "u32"
        raise UnsupportedPtxError(f"unknown operand {operand}")

    def write(self, expression, ptx_type=None, operand=0):
        operand = self.items[operand] if isinstance(operand, int) else operand
        ptx_type = ptx_type or self.type
        if operand == Builtin("_"):
            return ""
        if not isinstance(operand, Register):
            raise UnsupportedPtxError(f"unknown destination {operand}")
        if is_float(ptx_type) and self.has_modifier("sat"):
            expression = f"saturate({expression})"
        if ptx_type == "f32" and self.has_modifier("ftz"):
            expression = f"flush({expression})"
        if ptx_type == "f16":
            rounding = self.find_modifier(("rz", "rm", "rp"), "rn")
            expression, ptx_type = f"narrow_to_half({expression}, {rounding})", "u16"
        source = get_value_type(ptx_type)
        value = reinterpret_bits(
            f"({source})({expression})", source, get_storage_type(operand.type)
        )
        return f"{self.symbols.get_name(operand)} = {value};"
