"""Compiles a helper to LLVM IR only, which is all that the kernels that call it need.

Numba would optimise each helper together with all that it calls, and generate machine code for it.
The work on the innermost functions is then repeated at every level of calls.
"""

from typing import Any

from numba.core import codegen, compiler


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(compiler.Compiler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        context = self.state.targetctx
        self.state.library = _LinkOnlyLibrary(context.codegen(), "helper")
        # Numba uses the executable only as a key for the library. It must be a unique builtin.
        context.get_executable = lambda *_: object().__sizeof__
