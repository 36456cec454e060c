"""Reading metrics: TensorBoard scalars against `EventAccumulator`, and a launch that logs thousands of keys.

python benchmarks/reading.py [SCALARS]
"""

import struct
import sys
from pathlib import Path

from harness import jobs, launcher, timed, workplace

# All that a launch does with the file before it records the attempt: every row is read, checked and kept.
OURS = """
import json
from sweeps.metrics.files.file_reader import Reader
from sweeps.metrics.rows import Survey
found = Survey()
with open("rows.jsonl", "w") as file:
    file.writelines(json.dumps(found.add(row)) + "\\n" for row in Reader(["."], None, ["tb"], True).rows())
print(found.rows * (len(found.kinds) - 1))
"""
THEIRS = """
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator("tb", {"scalars": 0}).Reload()
print(sum(len(events.Scalars(tag)) for tag in events.Tags()["scalars"]))
"""
MANY_KEYS = """
import sweeps
def log(keys):
    for step in range(20):
        for key in range(keys):
            sweeps.current().log(step=step, **{f"layer{key}/norm": key + 1 / (step + 1)})
"""


def write_events(folder: Path, scalars: int) -> None:
    """A scalar a record, under four tags, as `add_scalar` writes them."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    (folder / "tb").mkdir()
    with open(folder / "tb/events.out.tfevents.1", "wb") as file:
        for number in range(scalars):
            event = Event(wall_time=1e9 + number, step=number // 4)
            event.summary.value.add(tag=f"train/{number % 4}", simple_value=1 / (number + 1))
            data = event.SerializeToString()
            for part in (struct.pack("<Q", len(data)), data):
                file.write(part + struct.pack("<I", masked_crc32c(part)))


def main(scalars: int = 1_000_000) -> None:
    with workplace() as folder:
        write_events(folder, scalars)
        results = {
            name: timed([sys.executable, "-c", code], folder)
            for name, code in (("read", OURS), ("EventAccumulator", THEIRS))
        }
        for name, result in results.items():
            assert int(result.output.split()[-1]) == scalars
            print(f"{scalars:,} scalars, {name}: {result.seconds:.1f} s, {result.peak_bytes / 1e6:.0f} MB")
        print(f"ratio: {results['read'].seconds / results['EventAccumulator'].seconds:.2f}")
        (folder / "many_keys.py").write_text(MANY_KEYS)
        for keys in (200, 2000):
            spec = jobs(1, call="many_keys:log", preload=[], params={"keys": keys})
            result = timed(launcher(folder, spec), folder)
            print(
                f"a launch with 20 steps of {keys:,} keys: {result.seconds:.1f} s, {result.peak_bytes / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
