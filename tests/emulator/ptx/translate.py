"""Translates a PTX module to C++ for the emulator: `python translate.py IN.ptx OUT.cpp`.

This file reads the module's structure, and instructions.py gives each instruction its meaning.
"""

import re
import sys
from pathlib import Path

from instructions import translate_instruction
from operands import BITS, Instruction, Names, UnknownPtx, identifier

FUNCTION = re.compile(
    r"(?:\.visible |\.weak )?\.(?P<kind>entry|func)\s+(?:\((?P<results>[^)]*)\)\s*)?"
    r"(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?(?P<directives>[^{;]*)(?P<end>[{;])"
)
VARIABLE = re.compile(
    r"(?:\.visible |\.weak )?\.(?:global|const|local|param) (?:\.align (?P<alignment>\d+) )?"
    r"\.(?P<type>[bus]\d+) (?P<name>[\w$]+)(?:\[(?P<count>\d+)\])?"
    r"(?: = \{?(?P<values>[-\d, ]+)\}?)?"
)
HEADER = re.compile(r"\.(version .*|target .*|address_size 64)")
STATEMENT = re.compile(r"[{}]|[\w$]+:|[^;]+;")
SPACE = re.compile(r"\s*")


class Module:
    def __init__(self, ptx):
        self.text = re.sub("//.*", "", ptx)
        self.position = 0
        self.line = 1
        self.statement, self.statement_lines = "", 0
        self.addresses = {}  # The C++ for the address of each variable outside the functions.

    def translate(self):
        try:
            return "\n".join(
                ['#include "ptx/machine.h"', "namespace ptx { namespace {", *self._top(), "}}"]
            )
        except UnknownPtx as error:
            raise UnknownPtx(f"line {self.line}: {error} in `{self.statement}`") from None

    def _next(self, *patterns):
        """Moves past the first of the patterns that matches. Returns None at the end."""
        start = SPACE.match(self.text, self.position).end()
        if start == len(self.text):
            return None
        self.line += self.statement_lines + self.text.count("\n", self.position, start)
        for pattern in patterns:
            if match := pattern.match(self.text, start):
                self.position, self.statement_lines = match.end(), match[0].count("\n")
                self.statement = " ".join(match[0].split()).removesuffix(";").strip()
                return match
        raise UnknownPtx("an unfinished statement")

    def _top(self):
        while match := self._next(HEADER, FUNCTION, STATEMENT):
            if match.re is FUNCTION:
                yield from self._function(match)
            elif shared := re.fullmatch(r"\.extern \.shared .* ([\w$]+)\[\]", self.statement):
                self.addresses[shared[1]] = "kSharedBase"
            elif match.re is STATEMENT:
                yield self._variable(self.addresses)

    def _variable(self, addresses):
        found = VARIABLE.fullmatch(self.statement)
        if not found:
            raise UnknownPtx("unknown declaration")
        name, bits = identifier(found["name"]), BITS[found["type"]]
        addresses[found["name"]] = f"uint64_t({name})"
        values = found["values"] and ",".join(
            f"uint{bits}_t({v})" for v in found["values"].split(",")
        )
        declared = f"alignas({found['alignment'] or 8}) uint{bits}_t {name}[{found['count'] or 1}]"
        return f"{declared} = {{{values}}};" if values else f"{declared};"

    def _function(self, header):
        """Kernels and functions alike take the addresses of their results and parameters."""
        name = identifier(header["name"])
        yield f"void {name}(void* const* parameters){header['end']}"
        if header["end"] == ";":
            return
        directives = dict(re.findall(r"\.(\w+)([^.]*)", header["directives"]))
        if unknown := directives.keys() - {"maxntid", "minnctapersm", "maxnreg"}:
            raise UnknownPtx(f"unknown directive .{unknown.pop()}")
        declared = f"{header['results'] or ''},{header['parameters'] or ''}"
        parameters = re.findall(r"([\w$]+)(?:\[\d+\])?\s*(?:,|$)", declared)
        addresses = {each: f"uint64_t(parameters[{i}])" for i, each in enumerate(parameters)}
        yield from self._body(Names(self.addresses | addresses))
        if header["kind"] == "entry":
            threads = directives.get("maxntid", "1024").strip().replace(",", "*")
            yield f'const Entry {name}_entry("{header["name"]}", {name}, {threads});'

    def _body(self, names):
        depth = 1
        while depth > 0:
            if not self._next(STATEMENT):
                raise UnknownPtx("an unfinished function")
            text = self.statement
            if text in ("{", "}"):
                depth += 1 if text == "{" else -1
                yield text
            elif text.endswith(":"):
                yield f"{identifier(text[:-1])}:;"
            elif registers := re.fullmatch(r"\.reg ?\.\w+ (.*)", text):
                yield from map(names.declare_registers, re.split(", ?", registers[1]))
            elif text.startswith(".pragma"):
                continue
            elif text.startswith("."):
                yield self._variable(names.addresses)
            else:
                yield translate_instruction(Instruction(text, self.line, names))


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    try:
        target.write_text(Module(source.read_text()).translate())
    except UnknownPtx as error:
        sys.exit(f"{source}, {error}. Add it to the translator in {Path(__file__).parent}.")
