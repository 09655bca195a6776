"""Exit statuses. An error carries its own."""

DONE = 0
GATE_FAILED = 1
BAD_INPUT = 2
GATE_UNDECIDED = 4
OWN_FAULT = 70
INTERRUPTED = 130


def of_gates(results: set[str]) -> int:
    return (
        GATE_FAILED if "failed" in results else GATE_UNDECIDED if "undecided" in results else DONE
    )
