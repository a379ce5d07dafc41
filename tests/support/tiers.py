"""What `make test-fast` leaves out. It runs all else, so a new test joins it unless a rule here applies.

To leave out another test, add it to SLOW_TESTS or mark it `@pytest.mark.slow`.
"""

import ast
import re
from fnmatch import fnmatch
from functools import cache

# In the source of a test, or of a helper or fixture of its own file that it uses.
_SLOW_SOURCE = re.compile(
    r"""mark\.(slow|gpu)\b
    | \b(fork|forked|forked_ranks|finished_ranks|kill_until_done|paribus|torchrun)\(  # these start processes
    | sys\.executable
    | \b(compilers|finished_study|studies|real_data)\b
    | transformers  # importing Transformers takes seconds
    """,
    re.VERBOSE,
)
_SLOW_FILE = re.compile(r"^(from|import) transformers|^pytestmark = pytest\.mark\.(slow|gpu|compiles)", re.MULTILINE)
# Others that take seconds, as patterns for `file::test[case]`.
SLOW_TESTS = [
    "*triton*",  # in its interpreter
    "test_count.py::test_a_step_takes_half_*",
    "test_count.py::test_micro_batches_*",
    "test_count.py::test_the_command_*",
    "test_doctor.py::test_collectives_*",
    "test_doctor.py::test_one_rank_*",
    "test_gpu_report.py::test_a_stage_that_hangs_*",
    "test_gpu_report.py::test_the_data_stage_*",
    "test_graphs.py::test_a_baked_in_*",
    "test_graphs.py::test_a_recorded_step_*",
    "test_graphs.py::test_graphs_*",
    "test_graphs.py::test_only_a_lack_of_memory_*",
    "test_graphs.py::test_so_does_*",
    "test_grid.py::test_a_run_that_*",
    "test_grid.py::test_only_leaders_*",
    "test_kernels.py::*",
    "test_loop.py::test_running_ahead_*",
    "test_memory.py::test_the_count_bounds_*",
    "test_optimizer.py::test_a_run_changes_library_*",
    "test_oracle.py::test_one_wrong_element_*",
    "test_predictions.py::test_predicting_takes_no_more_memory_*",
    "test_preparation.py::test_a_full_disk_*",
    "test_preparation.py::test_a_large_vocabulary_*",
    "test_pretraining.py::test_it_learns_*",
    "test_processes.py::*",
    "test_profiling.py::test_a_run_profiles_*",
    "test_step.py::test_ranks_*",
    "test_step.py::test_the_peer_*",
]


def is_slow_file(path):
    return bool(_SLOW_FILE.search(path.read_text(encoding="utf-8")))


def is_slow(path, name):
    """`name` may end in a case."""
    named = any(fnmatch(f"{path.name}::{name}", pattern) for pattern in SLOW_TESTS)
    return named or bool(_SLOW_SOURCE.search(source_of(path, name.partition("[")[0])))


@cache
def functions_in(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    return {node.name: ast.unparse(node) for node in tree.body if isinstance(node, ast.FunctionDef)}


@cache
def source_of(path, test):
    """With that of each function of the same file that it names, and so on."""
    functions, used = functions_in(path), [test]
    for name in used:
        used += (functions.keys() - used).intersection(re.findall(r"\w+", functions.get(name, "")))
    return "\n".join(functions.get(name, "") for name in used)
