"""PTX for a module of IR."""

from __future__ import annotations

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from rushlight.backends.cuda.codegen.builder import LIBDEVICE_PREFIX, MACHINE
from rushlight.backends.cuda.system import toolkit
from rushlight.codegen.builder import ENTRY
from rushlight.codegen.machine import Machine
from rushlight.codegen.objects import cached_code


def ptx_for(ir: str) -> bytes:
    """From the disk cache, or from LLVM."""
    return cached_code(ir, MACHINE, compile_ir)


def compile_ir(ir: str, _: Machine = MACHINE) -> bytes:
    """No instruction is contracted or approximate, and subnormals are kept."""
    context, machine = llvm.create_context(), _target_machine()
    module = llvm.parse_assembly(ir, context)
    module.data_layout = str(machine.target_data)
    if LIBDEVICE_PREFIX in ir:
        library = llvm.parse_bitcode(toolkit.libdevice(), context)
        library.triple, library.data_layout = module.triple, module.data_layout
        module.link_in(library)
        for function in module.functions:
            if not function.is_declaration and function.name != ENTRY:
                function.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    # A call of libdevice comes in a loop of one turn, whose arrays these two turn into registers.
    passes.add_sccp_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    text: str = machine.emit_assembly(module)
    return text.encode()


@cache
def _target_machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(MACHINE.triple).create_target_machine(
        cpu=MACHINE.cpu, features=MACHINE.feature_string, opt=2, codemodel="default"
    )
