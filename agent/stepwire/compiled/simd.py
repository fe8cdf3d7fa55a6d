"""Many float32 values as one numba value, which LLVM maps onto the processor's vector registers.

numba's own vectoriser cannot keep a block of a matrix product in registers, which is worth a factor of three.
These functions work only in compiled code.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16
WIDE = 64 if binding.get_host_cpu_features().get("avx512f") else WIDTH
"""The most lanes of which four sums and an operand fit in the registers."""
_INT = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes{width}")


class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _LanesType) -> None:
        vector = ir.VectorType(ir.FloatType(), numba_type.width)
        super().__init__(manager, numba_type, vector)  # type: ignore[no-untyped-call]


register_model(_LanesType)(_Model)
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.VectorType(scalar.type, width)(None)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, _INT(0)), empty, ir.VectorType(_INT, width)(None)
    )


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _place(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> tuple[Any, Any, Any]:
    """The address of matrix[row, column], whether a whole vector fits in the row, and which lanes do."""
    width, matrix = vector.count, context.make_array(signature.args[0])(context, builder, arguments[0])
    address = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, arguments[1:3])
    left = builder.trunc(builder.sub(builder.extract_value(matrix.shape, 1), arguments[2]), _INT)
    inside = builder.icmp_signed(
        "<", ir.VectorType(_INT, width)(list(range(width))), _broadcast(builder, left, width)
    )
    return builder.bitcast(address, vector.as_pointer()), builder.icmp_signed(">=", left, _INT(width)), inside


def _is_matrix(numba_type: Any) -> bool:
    return bool(numba_type == types.Array(types.float32, 2, "C"))


def _loader(width: int) -> Callable[..., Any]:
    """Lanes past the end of the row are zero."""
    vector = ir.VectorType(ir.FloatType(), width)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, whole, inside = _place(context, builder, signature, arguments, vector)
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(address, align=4), result)
            with otherwise:
                name = f"llvm.masked.load.v{width}f32.p0"
                builder.store(_call(builder, name, vector, address, _INT(4), inside, vector(None)), result)
        return builder.load(result)

    def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
        return (_LanesType(width)(matrix, types.intp, types.intp), generate) if _is_matrix(matrix) else None

    return _intrinsic(load)


def _spreader(width: int) -> Callable[..., Any]:
    """The same value in every lane."""

    def spread(_: Any, scalar: Any) -> Any:
        return _LanesType(width)(types.float32), lambda context, builder, signature, arguments: _broadcast(
            builder, arguments[0], width
        )

    return _intrinsic(spread)


load, load_wide = _loader(WIDTH), _loader(WIDE)
spread, spread_wide = _spreader(WIDTH), _spreader(WIDE)


@_intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Lanes past the end of the row are dropped."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, whole, inside = _place(context, builder, signature, arguments, arguments[3].type)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(arguments[3], address, align=4)
            with otherwise:
                name = f"llvm.masked.store.v{value.width}f32.p0"
                _call(builder, name, ir.VoidType(), arguments[3], address, _INT(4), inside)

    return (types.none(matrix, types.intp, types.intp, value), generate) if _is_matrix(matrix) else None


@_intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{first.width}f32", arguments[0].type, *arguments)

    return first(first, first, first), generate


@_intrinsic
def where_positive(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(
            builder.fcmp_ordered(">", arguments[0], arguments[0].type(None)), *arguments[1:]
        )

    return test(test, test, test), generate


@_intrinsic
def total(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, half = arguments[0], value.width
        while half := half // 2:
            halves = (ir.VectorType(_INT, half)(list(range(start, start + half))) for start in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))
        return builder.extract_element(vector, _INT(0))

    return types.float32(value), generate
