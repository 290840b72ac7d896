"""Translates a parsed kernel, and the functions that it calls, to one C++ file."""

from .errors import UnsupportedPtxError
from .instructions import translate_instruction
from .operands import Operands, Symbols, get_storage_type
from .syntax import Function, Instruction, Label, Register

# Each kernel parameter has a slot of this many bytes in the buffer that a launch passes.
PARAMETER_SLOT = 8


def translate_kernel(entry):
    symbols = Symbols()
    functions = [define_function(function, symbols) for function in sort_callees_first(entry)]
    slots = [f"parameters + {PARAMETER_SLOT * i}" for i in range(len(entry.parameters))]
    module_variables = symbols.get_group("global")
    regions = [f"{{(u64){symbols.get_name(item)}, {item.size}}}" for item in module_variables]
    lines = [
        '#include "runtime.h"',
        *(define_global(variable, symbols) for variable in module_variables),
        *functions,
        f"static void run(u8 *parameters) {{ {symbols.get_name(entry)}({', '.join(slots)}); }}",
        f"static const Region globals[] = {{{', '.join([*regions, '{0, 0}'])}}};",
        *(define_sizes(space, symbols) for space in ("shared", "local")),
        'extern "C" const Program program = {run, globals, shared_sizes, local_sizes};',
    ]
    return "\n".join(lines)


def get_instructions(function):
    return [item for item in function.body or [] if isinstance(item, Instruction)]


def sort_callees_first(function, callers=()):
    if function in callers:
        raise UnsupportedPtxError(f"{function.name} is recursive")
    order = {}
    for instruction in get_instructions(function):
        for callee in instruction.operands:
            if isinstance(callee, Function) and callee.body is not None:
                order.update(sort_callees_first(callee, (*callers, function)))
    return order | {function: None}


def define_global(variable, symbols):
    values = ", ".join(map(str, variable.initial_bytes))
    name = f"{symbols.get_name(variable)}[{variable.size}]"
    return f"alignas({variable.alignment}) static u8 {name} = {{{values}}};"


def define_sizes(space, symbols):
    sizes = [str(variable.size) for variable in symbols.get_group(space)]
    return f"static const u32 {space}_sizes[] = {{{', '.join([*sizes, '0'])}}};"


def define_function(function, symbols):
    earlier_registers = len(symbols.get_group("r"))
    flushed = find_flushed_registers(function)
    body = [define_statement(item, symbols, flushed) for item in function.body]
    registers = list(symbols.get_group("r"))[earlier_registers:]
    signature = [f"u8 *{symbols.get_name(item)}" for item in function.results + function.parameters]
    lines = [
        f"static void {symbols.get_name(function)}({', '.join(signature)}) {{",
        "bool carry = false;",
        *(declare_register(register, symbols) for register in registers),
        *(declare_variable(variable, symbols) for variable in function.variables),
        *body,
        "}",
    ]
    return "\n".join(lines)


def declare_register(register, symbols):
    kind = get_storage_type(register.type)
    return f"{kind} {symbols.get_name(register)} = POISON_{kind};"


def declare_variable(variable, symbols):
    if variable.space == "param":
        return f"alignas({variable.alignment}) u8 {symbols.get_name(variable)}[{variable.size}];"
    if variable.space == "local":
        return f"poison_local({symbols.get_index('local', variable)});"
    return ""


def define_statement(item, symbols, flushed):
    if isinstance(item, Label):
        return f"{symbols.get_name(item)}:;"
    operands = Operands(item, symbols, flushed)
    try:
        code = f"{{ {translate_instruction(operands)} }}"
    except UnsupportedPtxError as error:
        raise UnsupportedPtxError(f"{error} at PTX line {item.line}: {item.text}") from None
    return f"if ({operands.read(item.guard, 'pred')}) {code}" if item.guard else code


def find_flushed_registers(function):
    """Return the registers that only .ftz instructions write. Not reflushing them speeds up g++."""
    flushed, others = set(), set()
    for instruction in get_instructions(function):
        first = instruction.operands[0] if instruction.operands else []
        flushes = "ftz" in instruction.modifiers and instruction.types[:1] == ["f32"]
        for target in first if isinstance(first, list) else [first]:
            if isinstance(target, Register):
                (flushed if flushes else others).add(target)
    return flushed - others
