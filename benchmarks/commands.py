"""Time whole commands, start-up included."""

import subprocess
import tempfile
import time

from benchmarks.results import TimingResult, read_memory_mb

_POLL_INTERVAL_S = 0.01


def time_commands(commands: dict[str, list[str]], round_count: int) -> dict[str, TimingResult]:
    """Run the commands round-robin, each time in an empty working directory."""
    results = {name: TimingResult() for name in commands}
    for _ in range(round_count):
        for name, result in results.items():
            with tempfile.TemporaryDirectory() as working_directory, tempfile.TemporaryFile("w+") as log:
                start_time = time.perf_counter()
                process = subprocess.Popen(commands[name], cwd=working_directory, stdout=log, stderr=log)
                while process.poll() is None:
                    result.peak_memory_mb = max(result.peak_memory_mb, read_memory_mb(process.pid))
                    time.sleep(_POLL_INTERVAL_S)
                result.latencies_ms.append(1000 * (time.perf_counter() - start_time))
                if process.returncode:
                    log.seek(0)
                    raise RuntimeError(f"{name} exited with status {process.returncode}: {log.read()}")
    return results
