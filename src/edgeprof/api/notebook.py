"""How results show in IPython and Jupyter."""

import sys
from functools import cache
from typing import Any


@cache
def register_displays() -> None:
    """Results are plain data and know no view, so their displays are registered from here."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    from edgeprof.analysis.results.comparison import Comparison
    from edgeprof.analysis.results.history import History
    from edgeprof.analysis.results.summary import Summary
    from edgeprof.analysis.results.tuning import Tuning
    from edgeprof.api.results import Results, analyse
    from edgeprof.capture import Capture, Table
    from edgeprof.views import notebook
    from edgeprof.views.terminal import render

    def show(result: Any, printer: Any, is_cycle: bool) -> None:
        printer.text(render.as_text(result))

    def show_all(results: Results, printer: Any, is_cycle: bool) -> None:
        printer.text("\n".join(map(render.as_text, results.comparisons or results.summaries)))

    def show_history(history: History, printer: Any, is_cycle: bool) -> None:
        printer.text(f"<History: {history.headline}>")

    formatters = shell.display_formatter.formatters
    formatters["text/plain"].for_type(Summary, show)
    formatters["text/plain"].for_type(Comparison, show)
    formatters["text/plain"].for_type(Results, show_all)
    formatters["text/html"].for_type(Capture, lambda capture: analyse([capture])._repr_html_())
    formatters["text/plain"].for_type(History, show_history)
    formatters["text/html"].for_type(Summary, notebook.summary_html)
    formatters["text/html"].for_type(Comparison, notebook.comparison_html)
    formatters["text/html"].for_type(History, notebook.history_html)
    formatters["text/plain"].for_type(
        Tuning, lambda tuning, printer, _: printer.text(tuning.headline)
    )
    formatters["text/html"].for_type(Tuning, notebook.tuning_html)
    formatters["text/html"].for_type(Table, notebook.table_html)
