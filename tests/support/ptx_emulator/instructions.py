"""The instruction table: for each opcode, its modifiers and the C++ that it becomes."""

from .errors import UnsupportedPtxError
from .operands import get_bit_width, get_value_type, is_float
from .syntax import Address, Function

ROUNDING = "rn rz rm rp"
DIRECTED = ("rz", "rm", "rp")
SPACES = ("global", "const", "shared", "local", "param")
# Threads run one at a time, so every ordering and scope already holds.
ORDERING = "weak volatile relaxed acquire release acq_rel sc cta gl gpu sys"
CACHING = "nc ca cg cs lu cv wb wt"
TO_INTEGRAL = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
COMPARISONS = {
    "eq": "{0} == {1}",
    "ne": "({0} < {1}) | ({0} > {1})",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "lo": "{0} < {1}",
    "ls": "{0} <= {1}",
    "hi": "{0} > {1}",
    "hs": "{0} >= {1}",
    "equ": "!__builtin_islessgreater({0}, {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "!__builtin_isunordered({0}, {1})",
    "nan": "__builtin_isunordered({0}, {1})",
}
FLOAT_CLASSES = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "__builtin_isinf({0})",
    "number": "!__builtin_isnan({0})",
    "notanumber": "__builtin_isnan({0})",
}
ATOMIC_UPDATES = {
    "add": "old + {0}",
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "min": "old < {0} ? old : {0}",
    "max": "old > {0} ? old : {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
}
VOTES = {"ballot": "yes", "any": "yes != 0", "all": "no == 0", "uni": "yes == 0 || no == 0"}

HANDLERS = {}


def translate_instruction(op):
    """Return the C++ statements for one instruction, given as `Operands`."""
    family = "float" if op.type and is_float(op.type) else "integer"
    handler, known = HANDLERS.get((op.opcode, family), (None, set()))
    if handler is None or not known.issuperset(op.modifiers):
        raise UnsupportedPtxError("unknown instruction")
    return handler(op)


def register_handler(opcodes, modifiers="", families=("integer", "float")):
    def add_handler(handler):
        for opcode in opcodes.split():
            for family in families:
                HANDLERS[opcode, family] = handler, set(modifiers.split())
        return handler

    return add_handler


def register_integer(opcodes, modifiers=""):
    return register_handler(opcodes, modifiers, ["integer"])


def register_float(opcodes, modifiers=""):
    return register_handler(opcodes, modifiers, ["float"])


def format_math_call(op, name, *arguments):
    return f"__builtin_{name}{'f' if op.type == 'f32' else ''}({', '.join(arguments)})"


# Floating point. An approximate instruction returns the most accurate result that it may.


def emit_directed_rounding(op, operation):
    arguments = ", ".join([*op.read_sources(), "0", "0"][:3])
    return op.write(f"rounded_{op.type}({operation}, {op.find_modifier(DIRECTED)}, {arguments})")


@register_float("add sub mul div", f"{ROUNDING} ftz sat approx full")
def emit_float_arithmetic(op):
    if op.find_modifier(DIRECTED):
        return emit_directed_rounding(op, op.opcode.upper())
    a, b = op.read_sources()
    return op.write(
        f"{a} * (1 / {b})" if op.has_modifier("approx") else f"{a} {OPERATORS[op.opcode]} {b}"
    )


@register_float("fma mad", f"{ROUNDING} ftz sat")
def emit_fma(op):
    if op.find_modifier(DIRECTED):
        return emit_directed_rounding(op, "FMA")
    return op.write(format_math_call(op, "fma", *op.read_sources()))


@register_float("rcp rsqrt", f"{ROUNDING} ftz approx")
def emit_reciprocal(op):
    if op.find_modifier(DIRECTED):
        return emit_directed_rounding(op, "RCP")
    value = f"1 / {op.read(1)}" if op.opcode == "rcp" else f"1 / __builtin_sqrt({op.read(1)})"
    if op.type == "f64" and op.has_modifier("ftz"):
        return op.write(f"BIT_CAST(u64, {value}) >> 32 << 32", "b64")  # only the upper word is set
    return op.write(value)


@register_float("sqrt", f"{ROUNDING} ftz approx")
def emit_sqrt(op):
    if op.find_modifier(DIRECTED):
        return emit_directed_rounding(op, "SQRT")
    return op.write(format_math_call(op, "sqrt", op.read(1)))


@register_float("ex2 lg2 sin cos tanh abs", "ftz approx")
def emit_float_function(op):
    name = {"ex2": "exp2", "lg2": "log2", "abs": "fabs"}.get(op.opcode, op.opcode)
    return op.write(format_math_call(op, name, op.read(1)))


@register_float("min max", "ftz NaN")
def emit_float_extremum(op):
    a, b = op.read_sources()
    value = f"float_{op.opcode}({a}, {b})"
    if op.has_modifier("NaN"):
        value = f"__builtin_isunordered({a}, {b}) ? {a} + {b} : {value}"
    return op.write(value)


@register_float("copysign")
def emit_copysign(op):
    return op.write(format_math_call(op, "copysign", op.read(2), op.read(1)))


@register_float("testp", " ".join(FLOAT_CLASSES))
def emit_testp(op):
    return op.write(FLOAT_CLASSES[op.find_modifier(FLOAT_CLASSES)].format(op.read(1)), "pred")


@register_handler("neg", "ftz")
def emit_neg(op):
    return op.write(f"-{op.read(1)}")


# Integers


def get_wide_type(ptx_type):
    return f"{get_value_type(ptx_type)[0]}{2 * get_bit_width(ptx_type)}"


def sum_with_carry(op, a, sign, b, ptx_type):
    """Add or subtract, through the carry flag where the instruction uses it."""
    carry_in = f" {sign} carry" if op.opcode in ("addc", "subc", "madc") else ""
    if not op.has_modifier("cc"):
        return op.write(f"{a} {sign} {b}{carry_in}", ptx_type)
    n_bits = get_bit_width(ptx_type)
    return (
        f"u{2 * n_bits} sum = (u{2 * n_bits})(u{n_bits}){a} {sign} (u{n_bits}){b}{carry_in};"
        f"carry = sum >> {n_bits} & 1;{op.write('sum', ptx_type)}"
    )


@register_integer("add sub addc subc", "cc")
def emit_integer_sum(op):
    return sum_with_carry(op, op.read(1), OPERATORS[op.opcode[:3]], op.read(2), op.type)


@register_integer("mul mad madc", "lo hi wide cc")
def emit_integer_product(op):
    product = f"({op.read(1)} * {op.read(2)})"
    if not op.has_modifier("lo"):
        product = f"(({get_wide_type(op.type)}){op.read(1)} * {op.read(2)})"
    if op.has_modifier("hi"):
        product = f"({product} >> {get_bit_width(op.type)})"
    result_type = get_wide_type(op.type) if op.has_modifier("wide") else op.type
    if op.opcode == "mul":
        return op.write(product, result_type)
    return sum_with_carry(op, product, "+", op.read(3, result_type), result_type)


@register_integer("div rem")
def emit_integer_division(op):
    a, b = op.read_sources()
    return op.write(f"{op.opcode}_{op.type[0]}64({a}, {b}, {op.line})")


@register_integer("min max")
def emit_integer_extremum(op):
    a, b = op.read_sources()
    return op.write(f"{a} {'<' if op.opcode == 'min' else '>'} {b} ? {a} : {b}")


@register_integer("abs")
def emit_integer_abs(op):
    return op.write("{0} < 0 ? -{0} : {0}".format(op.read(1)))


@register_integer("dp4a")
def emit_dp4a(op):
    a_type, b_type = (f"{ptx_type[0]}8" for ptx_type in op.types)
    a, b, start = op.read_sources()
    terms = [f"({a_type})({a} >> {bit}) * ({b_type})({b} >> {bit})" for bit in range(0, 32, 8)]
    return op.write(" + ".join([start, *terms]))


# Bits


@register_integer("and or xor")
def emit_bitwise(op):
    return op.write(f" {OPERATORS[op.opcode]} ".join(op.read_sources()))


@register_integer("not cnot")
def emit_not(op):
    logical = op.type == "pred" or op.opcode == "cnot"
    return op.write(f"{'!' if logical else '~'}{op.read(1)}")


@register_integer("shl shr")
def emit_shift(op):
    value, distance, n_bits = op.read(1), op.read(2, "u32"), get_bit_width(op.type)
    beyond = f"{value} >> {n_bits - 1}" if op.type[0] == "s" else "0"
    operator = "<<" if op.opcode == "shl" else ">>"
    return op.write(f"{distance} < {n_bits} ? {value} {operator} {distance} : {beyond}")


@register_integer("shf", "l r wrap clamp")
def emit_funnel_shift(op):
    low, high, distance = op.read_sources()
    distance = (
        f"({distance} & 31)" if op.has_modifier("wrap") else f"({distance} < 32 ? {distance} : 32)"
    )
    pair = f"((u64){high} << 32 | {low})"
    return op.write(
        f"{pair} << {distance} >> 32" if op.has_modifier("l") else f"{pair} >> {distance}"
    )


@register_integer("popc")
def emit_popc(op):
    return op.write(f"__builtin_popcountl({op.read(1)})", "u32")


@register_integer("clz")
def emit_clz(op):
    return op.write(f"{get_bit_width(op.type)} - bit_length({op.read(1)})", "u32")


@register_integer("bfind", "shiftamt")
def emit_bfind(op):
    length = "bit_length({0} < 0 ? ~{0} : {0})".format(op.read(1))
    if op.has_modifier("shiftamt"):
        return op.write(f"{length} ? {get_bit_width(op.type)} - {length} : -1", "u32")
    return op.write(f"{length} - 1", "u32")


@register_integer("brev")
def emit_brev(op):
    return op.write(f"reverse_bits({op.read(1)}) >> {64 - get_bit_width(op.type)}")


@register_integer("bfe")
def emit_bfe(op):
    field = f"{op.read(2, 'u8')}, {op.read(3, 'u8')}"
    return op.write(f"extract_{op.type[0]}64({op.read(1)}, {field})")


@register_integer("bfi")
def emit_bfi(op):
    field = f"{op.read(3, 'u8')}, {op.read(4, 'u8')}"
    return op.write(f"insert_field({op.read(1)}, {op.read(2)}, {field})")


@register_integer("prmt")
def emit_prmt(op):
    return op.write(f"permute_bytes({', '.join(op.read_sources())})")


@register_integer("lop3")
def emit_lop3(op):
    return op.write(f"look_up_bits({', '.join(op.read_sources())})")


# Comparing, moving and converting


@register_handler("setp", f"{' '.join(COMPARISONS)} and or xor ftz")
def emit_setp(op):
    test = COMPARISONS[op.find_modifier(COMPARISONS)].format(op.read(1), op.read(2))
    code, combine = f"bool holds = {test};", ""
    if joiner := op.find_modifier(("and", "or", "xor")):
        code, combine = f"{code}bool other = {op.read(3, 'pred')};", f" {OPERATORS[joiner]} other"
    outcomes = zip(("holds", "!holds"), op.get_elements(0), strict=False)
    return code + "".join(op.write(value + combine, "pred", to) for value, to in outcomes)


@register_handler("selp")
def emit_selp(op):
    return op.write(f"{op.read(3, 'pred')} ? {op.read(1)} : {op.read(2)}")


@register_handler("mov")
def emit_mov(op):
    targets, sources = op.get_elements(0), op.get_elements(1)
    if len(targets) == len(sources) == 1:
        return op.write(op.read(sources[0]), operand=targets[0])
    n_bits = get_bit_width(op.type) // max(len(targets), len(sources))
    part = f"b{n_bits}"
    if len(sources) > 1:
        shifted = [f"(u64){op.read(item, part)} << {i * n_bits}" for i, item in enumerate(sources)]
        return op.write(" | ".join(shifted))
    parts = [op.write(f"whole >> {i * n_bits}", part, item) for i, item in enumerate(targets)]
    return f"u64 whole = {op.read(1)};{''.join(parts)}"


@register_handler("cvt", f"{ROUNDING} {' '.join(TO_INTEGRAL)} ftz sat")
def emit_cvt(op):
    target, source = op.types
    value = op.read(1, source)
    if integral := op.find_modifier(TO_INTEGRAL):
        value = format_math_call(op, TO_INTEGRAL[integral], value)
    if target in ("f32", "f64") and op.find_modifier(DIRECTED):
        value = f"narrow_to_{target}({value}, {op.find_modifier(DIRECTED)})"
    elif not is_float(target) and (is_float(source) or op.has_modifier("sat")):
        clamp = "float_to_integer" if is_float(source) else "clamp_integer"
        value = f"{clamp}({value}, {get_bit_width(target)}, {int(target[0] == 's')})"
    return op.write(value, target)


@register_integer("cvta", "to global const shared local")
def emit_cvta(op):
    window = {"shared": "SHARED_WINDOW", "local": "LOCAL_WINDOW"}.get(op.find_modifier(SPACES), "0")
    return op.write(f"{op.read(1)} {'-' if op.has_modifier('to') else '+'} {window}")


# Memory


def read_address(op, position):
    return f"{op.read(op.items[position].base, 'u64')} + {op.items[position].offset}"


def declare_pointer(op, position, n_elements=1):
    """Declare `memory`: the checked host pointer for an address operand."""
    address = op.items[position]
    if not isinstance(address, Address) or op.type == "f16":
        raise UnsupportedPtxError("unknown kind of access")
    space = op.find_modifier(SPACES, "generic").replace("const", "global")
    location = read_address(op, position)
    if space != "param":
        location = f"{space}_at({location}, {n_elements * get_bit_width(op.type) // 8}, {op.line})"
    return f"auto memory = ({get_value_type(op.type)} *)({location});"


@register_handler("ld ldu", f"{' '.join(SPACES)} {ORDERING} {CACHING} v2 v4")
def emit_load(op):
    targets = op.get_elements(0)
    writes = [op.write(f"memory[{i}]", operand=item) for i, item in enumerate(targets)]
    return declare_pointer(op, 1, len(targets)) + "".join(writes)


@register_handler("st", f"global shared local param {ORDERING} {CACHING} v2 v4")
def emit_store(op):
    sources = op.get_elements(1)
    writes = [f"memory[{i}] = {op.read(item)};" for i, item in enumerate(sources)]
    return declare_pointer(op, 0, len(sources)) + "".join(writes)


@register_handler("atom red", f"global shared {ORDERING} {' '.join(ATOMIC_UPDATES)}")
def emit_atomic(op):
    position = 1 if op.opcode == "atom" else 0
    values = [op.read(item) for item in op.items[position + 1 :]]
    update = ATOMIC_UPDATES[op.find_modifier(ATOMIC_UPDATES)].format(*values)
    code = f"{declare_pointer(op, position)}auto old = *memory; *memory = {update};"
    return code + (op.write("old") if op.opcode == "atom" else "")


@register_integer("cp", "async ca cg shared global commit_group wait_group")
def emit_async_copy(op):
    if op.has_modifier("commit_group"):
        return "commit_copies();"
    if op.has_modifier("wait_group"):
        return f"wait_for_copies({op.read(0, 'u32')});"
    if len(op.items) != 3:
        raise UnsupportedPtxError("asynchronous copy with a source size")
    addresses = f"{read_address(op, 0)}, {read_address(op, 1)}"
    return f"start_copy({addresses}, {op.read(2, 'u32')}, {op.line});"


@register_handler("membar fence nanosleep", ORDERING)
def emit_nothing(op):
    return ""


# Control


@register_handler("bra", "uni")
def emit_branch(op):
    return f"goto {op.symbols.get_name(op.items[0])};"


@register_handler("ret", "uni")
def emit_return(op):
    return "return;"


@register_handler("exit")
def emit_exit(op):
    return "exit_thread();"


@register_handler("trap")
def emit_trap(op):
    return f'fault("trap", {op.line});'


@register_handler("call", "uni")
def emit_call(op):
    callee = next((item for item in op.items if isinstance(item, Function)), None)
    if callee is None or callee.body is None:
        raise UnsupportedPtxError("call of a function that the module does not define")
    passed = [item for group in op.items if group is not callee for item in group]
    return f"{op.symbols.get_name(callee)}({', '.join(map(op.symbols.get_name, passed))});"


# Synchronization and collectives


@register_handler("bar barrier", "sync cta aligned warp red popc and or")
def emit_barrier(op):
    if op.has_modifier("warp"):
        return f"ballot({op.read(0, 'u32')}, false, {op.line});"
    if len(op.items) != (3 if op.has_modifier("red") else 1):
        raise UnsupportedPtxError("barrier for part of a block")
    aligned = int(op.opcode == "bar" or op.has_modifier("aligned"))
    if not op.has_modifier("red"):
        return f"sync_block({op.read(0, 'u32')}, false, {aligned}, {op.line});"
    result = {"popc": "votes.yes", "and": "votes.no == 0", "or": "votes.yes != 0"}
    arguments = f"{op.read(1, 'u32')}, {op.read(2, 'pred')}, {aligned}, {op.line}"
    return (
        f"VoteCounts votes = sync_block({arguments});{op.write(result[op.find_modifier(result)])}"
    )


@register_integer("shfl", "sync up down bfly idx")
def emit_shuffle(op):
    mode = op.find_modifier(("up", "down", "bfly", "idx")).upper()
    code = f"Shuffled got = shuffle({mode}, {', '.join(op.read_sources())}, {op.line});"
    outputs = zip(("got.value", "got.in_range"), ("b32", "pred"), op.get_elements(0), strict=False)
    return code + "".join(op.write(*output) for output in outputs)


@register_integer("vote", f"sync {' '.join(VOTES)}")
def emit_vote(op):
    code = f"auto [yes, no] = ballot({op.read(2, 'u32')}, {op.read(1, 'pred')}, {op.line});"
    return code + op.write(VOTES[op.find_modifier(VOTES)])


@register_float("mma", "sync aligned m16n8k8 m16n8k16 row col")
def emit_mma(op):
    if op.types != ["f32", "f16", "f16", "f32"]:
        raise UnsupportedPtxError("unknown kind of matrix product")
    a, b = ([op.read(item, "b32") for item in op.get_elements(position)] for position in (1, 2))
    steps = [
        f"multiply_f16({a[2 * i]}, {a[2 * i + 1]}, {word}, sums, {op.line});"
        for i, word in enumerate(b)
    ]
    code = f"f32 sums[] = {{{', '.join(map(op.read, op.get_elements(3)))}}};"
    writes = [op.write(f"sums[{i}]", operand=item) for i, item in enumerate(op.get_elements(0))]
    return f"{code}{''.join(steps + writes)}"


@register_integer("ldmatrix", "sync aligned m8n8 x4 shared")
def emit_ldmatrix(op):
    writes = [op.write(f"words[{i}]", "b32", item) for i, item in enumerate(op.get_elements(0))]
    return f"u32 words[4]; load_matrices({read_address(op, 1)}, words, {op.line});{''.join(writes)}"


@register_integer("match", "any sync")
def emit_match(op):
    lanes = f"matching_lanes({op.read(2, 'u32')}, {op.read(1)}, {op.line})"
    return op.write(lanes, "b32")
