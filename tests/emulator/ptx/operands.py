"""An instruction's modifiers and operands, and the C++ that reads and writes them."""

import math
import re
import struct

INTEGERS = {f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)}
HALVES = ("f16", "bf16")
PAIRS = ("f16x2", "bf16x2")
FLOATS = ("f32", "f64", *HALVES, *PAIRS)
BITS = INTEGERS | {"pred": 1, "f32": 32, "f64": 64}
BITS |= dict.fromkeys(HALVES, 16) | dict.fromkeys(PAIRS, 32)
C_TYPES = {name: f"{'' if name[0] == 's' else 'u'}int{bits}_t" for name, bits in INTEGERS.items()}
C_TYPES |= {"pred": "bool", "f32": "float", "f64": "double"}
TYPE_LIKE = re.compile(r"[a-uw-z]{1,2}\d")  # Such as tf32 and e4m3, but not the v4 of a vector.

INDICES = {
    "tid": "thread_index",
    "ntid": "block_size",
    "ctaid": "block_index",
    "nctaid": "grid_size",
}
SPECIAL_REGISTERS = {
    f"%{name}.{axis}": f"emulator::{index}.{axis}"
    for name, index in INDICES.items()
    for axis in "xyz"
}
SPECIAL_REGISTERS |= {"%laneid": "lane()", "WARP_SZ": "32"}


class UnknownPtx(Exception):
    """PTX to which the translator gives no meaning."""


def identifier(name):
    return "_" + name.replace("%", "r_").replace("$", "d_") + "_"


def items(operand):
    """The parts of `{a, b}`, `(a, b)` or `a|b`, or else the operand alone."""
    return re.findall(r"[^{}()|, ]+", operand)


class Names:
    """The registers and variables that a function can see."""

    def __init__(self, addresses):
        self.addresses = addresses
        self.registers = {}

    def declare_registers(self, declared):
        name, _, count = declared.removesuffix(">").partition("<")
        array = identifier(name)
        if not count:
            self.registers[name] = array
            return f"Register {array};"
        self.registers |= {f"{name}{i}": f"{array}[{i}]" for i in range(int(count))}
        return f"Register {array}[{count}];"


class Instruction:
    """Translating one takes its modifiers away, so any that is left was not understood."""

    def __init__(self, text, line, names):
        self.guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?([^ {]*) ?(.*)", text).groups()
        self.name, *modifiers = opcode.split(".")
        self.types = [each for each in modifiers if each in BITS]
        self.type = self.types[-1] if self.types else None
        self.modifiers = [each for each in modifiers if each not in BITS]
        if unknown := next(filter(TYPE_LIKE.match, self.modifiers), None):
            raise UnknownPtx(f"unknown type .{unknown}")
        self.operands = re.findall(r"\{.*?\}|\[.*?\]|\(.*?\)|[^, ]+", rest)
        self.line, self.names = line, names
        self.flushes = self.take("ftz")
        self.half = 0  # Which of a pair of 16-bit floats is read and written.

    def take(self, *options):
        """Removes the first modifier that is one of the options, and returns it."""
        found = next((each for each in self.modifiers if each in options), None)
        if found:
            self.modifiers.remove(found)
        return found

    def need(self, *options):
        if found := self.take(*options):
            return found
        raise UnknownPtx(f"unknown form of {self.name}")

    def register(self, operand):
        if operand not in self.names.registers:
            raise UnknownPtx(f"unknown operand {operand}")
        return self.names.registers[operand]

    def read(self, operand, kind=None):
        """The operand as a `kind`, which is the instruction's type by default."""
        kind = kind or self.type
        if kind in HALVES + PAIRS:
            return f"from_{kind.removesuffix('x2')}({self.register(operand)}.halves[{self.half}])"
        if operand.startswith("!"):
            return "!" + self.read(operand[1:], kind)
        if known := SPECIAL_REGISTERS.get(operand) or self.names.addresses.get(operand):
            return f"{C_TYPES[kind]}({known})"
        if re.fullmatch(r"-?(\d+|0[xX][0-9a-fA-F]+)U?", operand):
            return f"{C_TYPES[kind]}({operand.removesuffix('U')}ull)"
        if re.fullmatch(r"0[fFdD][0-9a-fA-F]+", operand):
            value = _float_literal(operand[2:], kind)
        else:
            value = f"{self.register(operand)}.{kind}"
        return f"flush({value})" if self.flushes and kind in FLOATS else value

    def sources(self):
        return [self.read(operand) for operand in self.operands[1:]]

    def write(self, operand, value, kind=None):
        kind = kind or self.type
        if operand == "_":
            return ""
        if kind in HALVES + PAIRS:
            if self.flushes:
                raise UnknownPtx("unknown modifier .ftz")
            rounded = f"to_{kind.removesuffix('x2')}({value})"
            return f"{self.register(operand)}.halves[{self.half}]={rounded};"
        if self.flushes and kind in FLOATS:
            value = f"flush({C_TYPES[kind]}({value}))"
        return f"{self.register(operand)}.{kind}={value};"

    def write_extended(self, operand, value, kind):
        """Loads and conversions fill a register that is wider than their type."""
        if kind in INTEGERS:
            return self.write(operand, f"{C_TYPES[kind]}({value})", "u64")
        return self.write(operand, value, kind)

    def result(self, value, kind=None):
        return self.write(self.operands[0], value, kind)


def _float_literal(digits, kind):
    (value,) = struct.unpack(">f" if len(digits) == 8 else ">d", bytes.fromhex(digits))
    if kind in FLOATS and math.isfinite(value):
        return f"{C_TYPES[kind]}({value.hex()})"
    return f"Register{{0x{digits}ull}}.{kind}"
