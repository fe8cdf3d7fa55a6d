"""Compiles the functions that only compiled code calls, in a fraction of numba's time.

numba optimises each function together with all that it calls, and makes machine code of it. So the
innermost are worked on again at every level above them. Here that is left to the outermost alone.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        # numba stores a pointer in each of these variables, so they must exist, though no code does.
        library: Any = self
        names = [each.name for each in library._final_module.global_variables if "NumbaEnv" in each.name]
        variables = binding.parse_assembly("\n".join(f'@"{name}" = common global ptr null' for name in names))
        library._codegen._engine.add_module(variables)
        library._codegen._engine.finalize_object()
        library._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()  # type: ignore[no-untyped-call]
        return 0


class InnerCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        library = _Library(target.codegen(), "inner")  # type: ignore[no-untyped-call]
        super().__init__(typing, target, library, *others)  # type: ignore[no-untyped-call]
