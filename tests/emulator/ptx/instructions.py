"""The meaning of each PTX instruction, as a C++ statement over machine.h.

The statements use no templates and are compiled without optimisation, which keeps the build short.
"""

from operands import BITS, C_TYPES, FLOATS, HALVES, INTEGERS, PAIRS, UnknownPtx, identifier, items

# In these formulas, {f} is the suffix of the C library's function for the instruction's type.
FLOAT_FORMULAS = {
    "add": "{0}+{1}",
    "sub": "{0}-{1}",
    "mul": "{0}*{1}",
    "div": "{0}/{1}",
    "rcp": "1/{0}",
    "neg": "-{0}",
    "fma": "__builtin_fma{f}({0},{1},{2})",
    "abs": "__builtin_fabs{f}({0})",
    "sqrt": "__builtin_sqrt{f}({0})",
    "min": "__builtin_fmin{f}({0},{1})",
    "max": "__builtin_fmax{f}({0},{1})",
    "copysign": "__builtin_copysign{f}({1},{0})",
}
# Those that hardware gets right to a bit or two are computed in float64 and rounded.
APPROXIMATE_FORMULAS = {
    "div": "{0}*flush(1/{1})",
    "rcp": "1/{0}",
    "sqrt": "__builtin_sqrt({0})",
    "rsqrt": "1/__builtin_sqrt({0})",
    "ex2": "__builtin_exp2({0})",
    "lg2": "__builtin_log2({0})",
    "sin": "__builtin_sin({0})",
    "cos": "__builtin_cos({0})",
    "tanh": "coarse(__builtin_tanh({0}),11)",
}
INTEGER_FORMULAS = {
    "add": "{0}+{1}",
    "sub": "{0}-{1}",
    "div": "{0}/{1}",
    "rem": "{0}%{1}",
    "neg": "-{0}",
    "abs": "{0}<0?-{0}:{0}",
    "min": "{0}<{1}?{0}:{1}",
    "max": "{0}>{1}?{0}:{1}",
    "and": "{0}&{1}",
    "or": "{0}|{1}",
    "xor": "{0}^{1}",
}
ATOMIC_FORMULAS = {
    name: INTEGER_FORMULAS[name] for name in ("add", "min", "max", "and", "or", "xor")
}
ATOMIC_FORMULAS |= {"exch": "{1}", "cas": "{0}=={1}?{2}:{0}", "inc": "{0}>={1}?0:{0}+1"}
COMPARISONS = {
    "eq": "{0}=={1}",
    "ne": "({0}<{1}||{0}>{1})",
    "lt": "{0}<{1}",
    "le": "{0}<={1}",
    "gt": "{0}>{1}",
    "ge": "{0}>={1}",
    "equ": "!({0}<{1}||{0}>{1})",
    "neu": "{0}!={1}",
    "ltu": "!({0}>={1})",
    "leu": "!({0}>{1})",
    "gtu": "!({0}<={1})",
    "geu": "!({0}<{1})",
    "nan": "({0}!={0}||{1}!={1})",
    "num": "({0}=={0}&&{1}=={1})",
}
TO_WHOLE_NUMBER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
DIRECTIONS = {"rz": "zero", "rm": "down", "rp": "up"}
# Fibers never interrupt each other, and there are no caches, so these change nothing.
ORDERINGS = (
    "volatile",
    "relaxed",
    "acquire",
    "release",
    "acq_rel",
    "sc",
    "cta",
    "gpu",
    "gl",
    "sys",
)
CACHE_HINTS = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt")

HANDLERS = {}


def translate_instruction(op):
    handler = HANDLERS.get(op.name) or (_float if op.type in FLOATS else _integer)
    statement = handler(op)
    if op.modifiers:
        raise UnknownPtx(f"unknown modifier .{op.modifiers[0]}")
    return f"if({op.read(op.guard, 'pred')}){{{statement}}}" if op.guard else statement


def handles(*names):
    def register(handler):
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _formula(op, formulas):
    if op.name not in formulas:
        raise UnknownPtx(f"unknown instruction {op.name}")
    return formulas[op.name]


def _rounded(op, statement):
    """Runs the statement in the instruction's rounding mode."""
    op.take("rn")
    direction = op.types[0] not in HALVES + PAIRS and op.take(*DIRECTIONS)
    if not direction:
        return statement
    mode = DIRECTIONS[direction]
    return f"set_rounding(Rounding::{mode});{statement}set_rounding(Rounding::nearest);"


# Arithmetic


def _float(op):
    if op.take("approx"):
        formula = _formula(op, APPROXIMATE_FORMULAS)
        if op.type == "f64" and op.flushes:  # These read and write only the upper 32 bits.
            formula = f"coarse({formula.format('coarse({0},20)')},20)"
    else:
        formula = _formula(op, FLOAT_FORMULAS)
        op.take("full")
    if op.take("NaN"):
        formula = "{0}!={0}?{0}:{1}!={1}?{1}:" + formula
    if op.take("sat"):
        formula = f"saturate({formula})"
    statement = ""
    for half in range(2 if op.type in PAIRS else 1):
        op.half = half
        statement += op.result(formula.format(*op.sources(), f="f" if op.type == "f32" else ""))
    return _rounded(op, statement)


def _integer(op):
    return op.result(_formula(op, INTEGER_FORMULAS).format(*op.sources()))


@handles("mul", "mad")
def _multiply(op):
    if op.type in FLOATS:
        return _float(op)
    part, bits, kind = op.need("lo", "hi", "wide"), BITS[op.type], op.type
    a, b = map(op.read, op.operands[1:3])
    if part == "wide":
        kind = f"{kind[0]}{2 * bits}"
    product = f"(__uint128_t({a})*{b}>>{bits})" if part == "hi" else f"{C_TYPES[kind]}({a})*{b}"
    addend = f"+{op.read(op.operands[3], kind)}" if op.name == "mad" else ""
    return op.result(product + addend, kind)


@handles("setp")
def _compare(op):
    if op.type in PAIRS:
        raise UnknownPtx("unknown form of setp")
    value = COMPARISONS[op.need(*COMPARISONS)].format(*map(op.read, op.operands[1:3]))
    if join := op.take("and", "or", "xor"):
        value = INTEGER_FORMULAS[join].format(f"({value})", op.read(op.operands[3], "pred"))
    return op.result(value, "pred")


@handles("selp")
def _select(op):
    _, a, b, condition = op.operands
    return op.result(f"{op.read(condition, 'pred')}?{op.read(a)}:{op.read(b)}")


@handles("cvt")
def _convert(op):
    to, source = op.types
    if to in PAIRS:
        op.need("rn")
        statement = "".join(
            f"double half{i}={op.read(x)};" for i, x in enumerate(op.operands[:0:-1])
        )
        for half in range(2):
            op.half = half
            statement += op.result(f"half{half}", to)
        return f"{{{statement}}}"
    (value,) = op.sources()
    if rounding := op.take(*TO_WHOLE_NUMBER):
        value = f"__builtin_{TO_WHOLE_NUMBER[rounding]}({value})"
    if to in INTEGERS and source in FLOATS:
        wide = str(64 in (BITS[to], BITS[source])).lower()
        value = f"to_integer({value},{BITS[to]},{str(to[0] == 's').lower()},{wide})"
    if to in FLOATS and op.take("sat"):
        value = f"saturate({value})"
    return _rounded(op, op.write_extended(op.operands[0], value, to))


# Bits


@handles("not")
def _invert(op):
    return op.result(("!" if op.type == "pred" else "~") + op.read(op.operands[1]))


@handles("shl", "shr")
def _shift(op):
    value, places, bits = op.read(op.operands[1]), op.read(op.operands[2], "u32"), BITS[op.type]
    sign = f"{value}>>{bits - 1}" if op.type[0] == "s" else "0"
    return op.result(f"{places}<{bits}?{value}{'<<' if op.name == 'shl' else '>>'}{places}:{sign}")


@handles("shf")
def _funnel_shift(op):
    low, high, places = op.sources()
    places = (
        f"({places}&31)" if op.need("wrap", "clamp") == "wrap" else f"({places}<32?{places}:32)"
    )
    shift = f"<<{places}>>32" if op.need("l", "r") == "l" else f">>{places}"
    return op.result(f"(uint64_t({high})<<32|{low}){shift}")


@handles("popc", "clz")
def _count_bits(op):
    (value,), bits = op.sources(), BITS[op.type]
    zeros = f"{value}?__builtin_clzll({value})-{64 - bits}:{bits}"
    return op.result(zeros if op.name == "clz" else f"__builtin_popcountll({value})", "u32")


@handles("bfind")
def _find_highest_bit(op):
    (value,), bits = op.sources(), BITS[op.type]
    if op.type[0] == "s":
        value = f"({value}<0?~{value}:{value})"
    place = f"(63-__builtin_clzll({value}))"
    return op.result(f"{value}?{f'{bits - 1}-{place}' if op.take('shiftamt') else place}:-1", "u32")


@handles("brev")
def _reverse_bits(op):
    return op.result(f"reverse_bits({op.read(op.operands[1])})>>{64 - BITS[op.type]}")


@handles("bfe")
def _extract_bits(op):
    start, length = (op.read(x, "u8") for x in op.operands[2:])
    signed = str(op.type[0] == "s").lower()
    return op.result(f"extract_bits({op.read(op.operands[1])},{start},{length},{signed})")


@handles("bfi")
def _insert_bits(op):
    field, base = map(op.read, op.operands[1:3])
    start, length = (op.read(x, "u8") for x in op.operands[3:])
    return op.result(f"insert_bits({field},{base},{start},{length})")


@handles("prmt")
def _permute_bytes(op):
    return op.result(f"permute_bytes({','.join(op.sources())})")


# Moves and memory


@handles("mov")
def _move(op):
    targets, sources = map(items, op.operands)
    if len(targets) == len(sources) == 1:
        return op.result(op.read(sources[0]))
    bits = BITS[op.type] // max(len(targets), len(sources))
    if len(sources) > 1:
        parts = (f"uint64_t({op.read(x, f'b{bits}')})<<{i * bits}" for i, x in enumerate(sources))
        return op.result("|".join(parts))
    whole = op.read(sources[0])
    return "".join(op.write(x, f"{whole}>>{i * bits}", f"b{bits}") for i, x in enumerate(targets))


@handles("cvta")
def _convert_address(op):
    """Shared addresses are offsets. Those of every other space are the host's own."""
    sign = "-" if op.take("to") else "+"
    space = op.need("global", "const", "local", "param", "shared")
    return op.result(
        op.read(op.operands[1]) + (f"{sign}shared_window()" if space == "shared" else "")
    )


def _pointer(op, operand, count=1):
    """Declares `at`, which points to `count` items of the instruction's type."""
    while op.take(*ORDERINGS, *CACHE_HINTS):
        pass
    if op.type not in C_TYPES:
        raise UnknownPtx(f"unknown form of {op.name}")
    space = op.take("global", "const", "local", "param", "shared")
    base, _, offset = operand.strip("[]").partition("+")
    address = f"{op.read(base, 'u32' if space == 'shared' else 'u64')}+{offset or 0}"
    if space != "param":
        check = "shared_at" if space == "shared" else "memory_at"
        address = f"{check}({address},{count * BITS[op.type] // 8},{op.line})"
    return f"auto*at=({C_TYPES[op.type]}*)({address});"


@handles("ld")
def _load(op):
    targets = items(op.operands[0])
    op.take(f"v{len(targets)}")
    loads = "".join(op.write_extended(x, f"at[{i}]", op.type) for i, x in enumerate(targets))
    return f"{{{_pointer(op, op.operands[1], len(targets))}{loads}}}"


@handles("st")
def _store(op):
    values = items(op.operands[1])
    op.take(f"v{len(values)}")
    stores = "".join(f"at[{i}]={op.read(x)};" for i, x in enumerate(values))
    return f"{{{_pointer(op, op.operands[0], len(values))}{stores}}}"


@handles("atom", "red")
def _atomic(op):
    if op.type in FLOATS:
        raise UnknownPtx("a floating-point atomic (its result would not repeat)")
    target, address, *values = op.operands if op.name == "atom" else ("_", *op.operands)
    new = ATOMIC_FORMULAS[op.need(*ATOMIC_FORMULAS)].format("old", *map(op.read, values))
    return f"{{{_pointer(op, address)}auto old=*at;*at={new};{op.write(target, 'old')}}}"


@handles("membar", "fence")
def _fence(op):
    while op.take(*ORDERINGS):
        pass
    return ""


# Warps and blocks


def _whole_warp(op, mask):
    return f"need_whole_warp({op.read(mask, 'u32')},{op.line});"


@handles("bar", "barrier")
def _barrier(op):
    op.need("sync")
    if op.take("warp"):
        return _whole_warp(op, op.operands[0]) + "ballot(true);"
    if op.operands != ["0"]:
        raise UnknownPtx("a barrier for part of a block")
    return f"emulator::barrier({op.line});"


@handles("shfl")
def _shuffle(op):
    op.need("sync")
    mode = op.need("up", "down", "bfly", "idx")
    value, offset, limits, _ = op.sources()
    target, *in_range = items(op.operands[0])
    return (
        f"{{{_whole_warp(op, op.operands[4])}"
        + f"int from=source_lane(Shuffle::{mode},{offset},{limits});"
        + op.write(target, f"shuffle({value},from)")
        + "".join(op.write(x, "from>=0", "pred") for x in in_range)
        + "}"
    )


@handles("vote")
def _vote(op):
    op.need("sync")
    tests = {"ballot": "", "any": "!=0", "all": "==~0u"}
    votes = f"ballot({op.read(op.operands[1], 'pred')})"
    return _whole_warp(op, op.operands[2]) + op.result(votes + tests[op.need(*tests)])


@handles("redux")
def _reduce_warp(op):
    op.need("sync")
    joined = INTEGER_FORMULAS[op.need(*INTEGER_FORMULAS)].format("own", "other")
    return (
        f"{{{_whole_warp(op, op.operands[2])}auto own={op.read(op.operands[1])};"
        "for(int mask=1;mask<32;mask*=2){"
        f"decltype(own) other=emulator::shuffle_xor(own,mask);own={joined};}}{op.result('own')}}}"
    )


# Control


@handles("bra")
def _branch(op):
    op.take("uni")
    return f"goto {identifier(op.operands[0])};"


@handles("call")
def _call(op):
    op.take("uni")
    (function,) = (x for x in op.operands if x[0] != "(")
    passed = [x for group in op.operands if group[0] == "(" for x in items(group)]
    addresses = "".join(f"(void*){op.read(x, 'u64')}," for x in passed)
    return f"{{void* passed[]={{{addresses}nullptr}};{identifier(function)}(passed);}}"


@handles("ret")
def _return(op):
    return "return;"


@handles("trap")
def _trap(op):
    return f'fault("a trap",{op.line});'
