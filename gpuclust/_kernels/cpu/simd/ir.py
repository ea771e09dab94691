"""This module gives Numba a type for LLVM's vectors, and the means to write intrinsics on them."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

INT32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    """A vector has `lanes` numbers of one dtype. LLVM spreads one that is wider than a register over several."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class Call:
    """This holds the argument values, their types and the IR builder, while code is generated for an intrinsic."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> None:
        self.context, self.builder, self.args = context, builder, args
        self.types, self.result = signature.args, signature.return_type

    def scalar(self, position: int, dtype: Any = types.intp) -> Any:
        return self.context.cast(self.builder, self.args[position], self.types[position], dtype)

    def vector(self, position: int, wanted: Vector) -> Any:
        """Return an argument as a vector. A scalar is repeated across the lanes."""
        if isinstance(self.types[position], Vector):
            return self.args[position]
        return self.repeat(self.scalar(position, wanted.dtype), wanted.lanes)

    def repeat(self, value: Any, lanes: int) -> Any:
        single = self.builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, INT32(0))
        return self.shuffle(single, single, [0] * lanes)

    def shuffle(self, first: Any, second: Any, picks: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(picks)), list(picks)))

    def address(self, position: int, offset: Any, extent: Any) -> Any:
        """Point `offset` elements into a C-ordered array. NUMBA_BOUNDSCHECK checks `extent` elements from there."""
        builder = self.builder
        array = self.context.make_array(self.types[position])(self.context, builder, self.args[position])
        if extent is not None and self.context.enable_boundscheck:
            for index in (offset, builder.add(offset, builder.sub(extent, offset.type(1)))):
                cgutils.do_boundscheck(self.context, builder, index, array.nitems)
        return builder.gep(array.data, [offset])

    def llvm(self, name: str, result: Any, args: Sequence[Any]) -> Any:
        function_type = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, function_type, name), args)

    def load_first(self, pointer: Any, count: Any, lanes: int) -> Any:
        """Load `count` elements from `pointer` and fill up with zeros, without touching the memory past them."""
        vector = ir.VectorType(pointer.type.pointee, lanes)
        positions = ir.Constant(ir.VectorType(INT32, lanes), list(range(lanes)))
        mask = self.builder.icmp_signed("<", positions, self.repeat(self.builder.trunc(count, INT32), lanes))
        args = [self.builder.bitcast(pointer, vector.as_pointer()), INT32(1), mask, ir.Constant(vector, None)]
        return self.llvm(f"llvm.masked.load.{suffix(vector)}.p0", vector, args)

    def load(self, pointer: Any, lanes: int) -> Any:
        vector = ir.VectorType(pointer.type.pointee, lanes)
        return self.builder.load(self.builder.bitcast(pointer, vector.as_pointer()), align=1)

    def store(self, pointer: Any, vector: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def suffix(vector: Any) -> str:
    """Spell a vector type as LLVM does in the name of an intrinsic."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def lowering(emit: Callable[[Call], Any]) -> Callable[..., Any]:
    """Wrap `emit` as the code generator that Numba expects."""

    def generate(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        value = emit(Call(context, builder, signature, args))
        return context.get_dummy_value() if value is None else value

    return generate


def instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """Define an intrinsic. `define(typing, *argument types)` returns its signature and its `lowering`."""
    defined: Callable[..., Any] = intrinsic(prefer_literal=True)(define)
    return defined
