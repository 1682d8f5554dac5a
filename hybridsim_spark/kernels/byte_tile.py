"""The integer products of a few rows of bytes with a panel of 64 others, by the processor's best instruction.

A *panel* holds its rows as (width / 4, 64, 4) unsigned bytes: four numbers of a row fill one 32-bit lane. All
instruction sets give the same integers, provided that the sum of two products fits 16 bits.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hybridsim_spark.kernels.lanes import WIDTH, Lanes, call, spread

ROWS = 4  # of a tile
BYTE, SHORT, WORD = map(ir.IntType, (8, 16, 32))

Step = Callable[[Any, Any, Any, Any], Any]  # adds the four products of each lane's unsigned and signed bytes to a total


def _vnni(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}", total.type, total, unsigned, signed)


def _avx2(builder: Any, total: Any, *sides: Any) -> Any:
    shorts, sides = ir.VectorType(SHORT, 16), tuple(builder.bitcast(side, ir.VectorType(BYTE, 32)) for side in sides)
    pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *sides)
    return builder.add(total, call(builder, "llvm.x86.avx2.pmadd.wd", total.type, pairs, shorts([1] * 16)))


def _plain(builder: Any, total: Any, *sides: Any) -> Any:
    def halves(vector: Any, shift_right: Any) -> list[Any]:
        by = vector.type([vector.type.element.width // 2] * vector.type.count)
        return [shift_right(builder.shl(vector, by), by), shift_right(vector, by)]

    unsigned, signed = (builder.bitcast(side, ir.VectorType(SHORT, 2 * total.type.count)) for side in sides)
    pairs = builder.add(*map(builder.mul, halves(unsigned, builder.lshr), halves(signed, builder.ashr)))
    return builder.add(total, builder.add(*halves(builder.bitcast(pairs, total.type), builder.ashr)))


# By the processor's feature, best first: the step, the lanes of a register, and the registers for a row of the tile.
INSTRUCTIONS: dict[str, tuple[Step, int, int]] = {
    "avx512vnni": (_vnni, 16, 4),
    "avxvnni": (_vnni, 8, 2),
    "avx2": (_avx2, 8, 2),
    "plain": (_plain, 4, 2),
}


def instruction_set(context: Any) -> str:
    """The best that Numba compiles for, which NUMBA_CPU_FEATURES can limit."""
    features = context.codegen().magic_tuple()[2].split(",")
    return next((name for name in INSTRUCTIONS if f"+{name}" in features), "plain")


@intrinsic
def tile(_: Any, rows: Any, first: Any, panel: Any) -> Any:
    """Return a vector of 64 products for each of ROWS rows from `first` on. Both arrays are viewed as int32."""
    result = types.UniTuple(Lanes(types.int32, WIDTH), ROWS)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        step, lanes, registers = INSTRUCTIONS[instruction_set(context)]
        signed, unsigned = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2))
        words, register = builder.extract_value(signed.shape, 1), Lanes(types.int32, lanes)
        vector, number = context.get_value_type(register), words.type
        found = cgutils.alloca_once(builder, context.get_value_type(result))

        def at(array: Any, row: Any, length: Any, column: Any) -> Any:
            return builder.gep(array, [builder.add(builder.mul(row, length), column)])

        for start in range(0, WIDTH, lanes * registers):
            columns = range(start, start + lanes * registers, lanes)
            totals = [[cgutils.alloca_once_value(builder, vector(None)) for _ in columns] for _ in range(ROWS)]
            with cgutils.for_range(builder, words) as loop:
                places = (at(unsigned.data, loop.index, number(WIDTH), number(column)) for column in columns)
                queries = [builder.load(builder.bitcast(place, vector.as_pointer()), align=1) for place in places]
                for row in range(ROWS):
                    word = builder.load(at(signed.data, builder.add(args[1], number(row)), words, loop.index))
                    target = spread(context, builder, word, types.int32, register)
                    for total, query in zip(totals[row], queries, strict=True):
                        builder.store(step(builder, builder.load(total), query, target), total)
            for row in range(ROWS):
                for total, column in zip(totals[row], columns, strict=True):
                    place = builder.gep(
                        builder.bitcast(found, vector.as_pointer()), [number((row * WIDTH + column) // lanes)]
                    )
                    builder.store(builder.load(total), place)
        return builder.load(found)

    return result(rows, types.intp, panel), emit
