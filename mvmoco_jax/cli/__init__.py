"""The `mvmoco` command."""

import gc
import os
import sys
import traceback
from typing import NoReturn

from mvmoco_jax.cli import process
from mvmoco_jax.cli.interrupts import CtrlC
from mvmoco_jax.cli.outline import outline


def console_script(*first_words: str) -> NoReturn:
    """Runs this process's command line. Unlike the library, it owns the process."""
    process.open_standard_streams()
    words = [*first_words, *sys.argv[1:]]
    if words in (["-h"], ["--help"], ["--version"]):
        try:
            outline()[0].parse_args(words)  # prints, and exits
        finally:
            process.flush_standard_streams()
    process.restart_with_tuned_malloc()
    is_distributed = "--distributed" in words
    if words[:1] not in (["train"], ["sweep"]) and not is_distributed:
        process.leave_tpus_to_training()
    ctrl_c = CtrlC()
    gc.disable()  # collecting takes a quarter of the imports' time, and finds nothing
    from mvmoco_jax.cli.commands import main  # takes seconds, in which Ctrl-C must work

    gc.freeze()
    gc.enable()

    process.quieten_libraries()
    process.allow_more_open_files()
    # Only the first host would write it. GPU hosts tune together, so all must compile or none.
    if not is_distributed:
        process.keep_compiled_programs()
    try:
        with ctrl_c.raising():
            status = main(words)
    except Exception:
        traceback.print_exc()
        status = os.EX_SOFTWARE  # Python's own 1 would mean a user's mistake
    process.flush_standard_streams()
    sys.exit(status)
