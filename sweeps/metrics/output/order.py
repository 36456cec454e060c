"""Records the order in which a stage wrote to its two logs, and reads the logs back in that order.

The stage writes straight to its log files, so it never waits for us, and loses nothing if we die. A thread watches
the files grow and adds a line to `ORDER_FILE` for each look: `121 340 77 TIME` says that stdout (1), stderr (2) and
stdout again were written to, which had brought them to 340 and 77 bytes by then. Linux tells the turns exactly, by
inotify. Elsewhere they are told from the files' times, and `?` stands for turns that are unknown.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
import select
import struct
import threading
import time
from collections.abc import Iterator
from typing import IO, NamedTuple

from sweeps.metrics.own_files import hidden_file, own_file

ORDER_FILE = "output.order"
STDOUT, STDERR, UNKNOWN = "1", "2", "?"
LOGS = {STDOUT: "stdout.log", STDERR: "stderr.log"}

_LOOK_SECONDS = 0.01  # at least, between looks: a flood of output must not cost a core
_NOTE_SECONDS = 0.2  # between two notes of one stream that keeps growing; live rows wait for them
_MOST_PUT_OFF = 10
_CHUNK_BYTES = 1 << 18
_IN_MODIFY = 2
_NOTE = re.compile(rb"([12]+|\?) (\d+) (\d+)(?: (\d+\.\d+))?\n")
_PIECE = re.compile(rb"\r*[^\r\n]*(?:\r*\n)?")  # a line, or one state of a progress bar


class Recorder:
    """Records the order of a stage's writes to its logs.

    Make it before the stage starts, and stay inside `with` from the start until its processes have ended.
    It does nothing without a `parse`. It raises nothing: a reader warns of an order that is missing.
    The thread lives only inside `with`, so the stage can be forked before.
    """

    def __init__(self, folder: str, parse: str | list[str] | None) -> None:
        self._opened = contextlib.ExitStack()
        self._thread: threading.Thread | None = None
        if not parse:
            return
        # Only patterns read both streams. For one, the sizes and times are all that is needed.
        self._pause = _LOOK_SECONDS if isinstance(parse, list) else _NOTE_SECONDS / 4
        with contextlib.suppress(OSError):
            paths = [*(own_file(folder, name) for name in LOGS.values()), hidden_file(folder, ORDER_FILE)]
            *self._logs, self._record = (self._hold(open(path, "ab", buffering=0)) for path in paths)  # noqa: SIM115
            ends = zip(os.pipe(), ("rb", "wb"))
            self._stopping, self._stop = (self._hold(open(fd, mode, buffering=0)) for fd, mode in ends)  # noqa: SIM115
            self._events, self._stream_of = _watch(paths[:2]) if isinstance(parse, list) else (None, {})
            if self._events:
                self._hold(self._events)
            self._sizes, self._turns, self._put_off, self._grown_at = [0, 0], "", 0, 0.0
            self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> None:
        if self._thread:
            try:
                self._thread.start()
            except RuntimeError:  # the limit of threads
                self._thread = None

    def __exit__(self, *_: object) -> None:
        if self._thread:
            self._stop.write(b".")
            self._thread.join()
        self._opened.close()

    def _hold(self, file: IO[bytes]) -> IO[bytes]:
        return self._opened.enter_context(file)

    def _follow(self) -> None:
        stopping = select.poll()
        stopping.register(self._stopping, select.POLLIN)
        anything = select.poll()
        for file in filter(None, (self._stopping, self._events)):
            anything.register(file, select.POLLIN)
        held, noted_at, last = "", -math.inf, False  # a stream that grows alone is noted only now and then
        with contextlib.suppress(OSError):
            while not last:
                last = bool(stopping.poll(1000 * self._pause))
                if self._events and not self._put_off:
                    anything.poll(1000 * _NOTE_SECONDS if held else None)
                before, turns = self._sizes, self._look(last)
                if held and turns not in ("", held):
                    self._note(held, before)
                    held = ""
                held, self._grown_at = held or turns, time.time() if turns else self._grown_at
                if held and (held not in LOGS or last or time.monotonic() - noted_at >= _NOTE_SECONDS):
                    self._note(held, self._sizes)
                    held, noted_at = "", time.monotonic()

    def _note(self, turns: str, sizes: list[int]) -> None:
        self._record.write(f"{turns} {sizes[0]} {sizes[1]} {self._grown_at:.3f}\n".encode())

    def _look(self, last: bool) -> str:
        """Return the turns since the last look that gave any."""
        self._read_events()
        states = [os.fstat(log.fileno()) for log in self._logs]
        if self._read_events() and not last and self._put_off < _MOST_PUT_OFF:
            self._put_off += 1  # in mid-burst, the sizes and the events do not tell of the same writes
            return ""
        turns, self._turns, self._put_off = self._turns, "", 0
        before, self._sizes = self._sizes, [state.st_size for state in states]
        grown = {
            stream: state.st_mtime_ns
            for stream, state, size in zip(LOGS, states, before)
            if state.st_size != size
        }
        if len(grown) < 2:
            return "".join(grown)
        untold = sorted(grown.keys() - set(turns), key=grown.__getitem__)
        if not turns and grown[STDOUT] == grown[STDERR]:
            return UNKNOWN
        return "".join(stream for stream, _ in itertools.groupby([*turns, *untold]))

    def _read_events(self) -> bool:
        events = (self._events and self._events.read(1 << 18)) or b""
        self._turns += "".join(
            self._stream_of.get(watch, "") for watch, *_ in struct.iter_unpack("iIII", events)
        )
        return bool(events)


def _watch(paths: list[str]) -> tuple[IO[bytes] | None, dict[int, str]]:
    """Return a file of inotify events, and the stream that each watch stands for. None where there is no inotify."""
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        events = open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0)  # noqa: SIM115
    except (ImportError, AttributeError, OSError, ValueError):
        return None, {}
    watches = [libc.inotify_add_watch(events.fileno(), os.fsencode(path), _IN_MODIFY) for path in paths]
    if -1 in watches:
        events.close()
        return None, {}
    return events, dict(zip(watches, LOGS))


class Chunk(NamedTuple):
    stream: str
    data: bytes
    in_order: bool = True  # false where it is unknown which stream's bytes came first
    time: float | None = None  # by when they had been written


class Replay:
    """Reads an attempt's logs in the order in which they were written. Each `read` goes on from the last.

    With `streams` of one, the record is needed only for the times.
    """

    def __init__(self, folder: str, streams: str = STDOUT + STDERR) -> None:
        self._folder, self._streams = folder, streams
        self._offsets = dict.fromkeys((*LOGS, ORDER_FILE), 0)
        self._time: float | None = None

    def read(self, final: bool) -> Iterator[Chunk]:
        """Yield the output recorded so far; with `final`, also the rest, of which stdout is taken to come last."""
        with contextlib.ExitStack() as opened:
            files: dict[str, IO[bytes]] = {}
            for key, name in (*LOGS.items(), (ORDER_FILE, ORDER_FILE)):
                path = own_file(self._folder, name)
                files[key] = opened.enter_context(open(path if os.path.exists(path) else os.devnull, "rb"))
                files[key].seek(self._offsets[key])
            sizes = {stream: os.fstat(files[stream].fileno()).st_size for stream in LOGS}
            for line in files[ORDER_FILE]:
                if not (note := _NOTE.fullmatch(line)):
                    break
                ends = {STDOUT: int(note[2]), STDERR: int(note[3])}
                if not final and any(ends[stream] > sizes[stream] for stream in LOGS):
                    break  # a copy of the folder, whose logs are behind its record
                self._offsets[ORDER_FILE] += len(line)
                self._time = float(note[4]) if note[4] else None
                yield from self._turns(files, note[1].decode(), ends)
            self._time = None
            if final or self._streams in LOGS:
                yield from self._turns(files, UNKNOWN, sizes)

    def _chunks(self, file: IO[bytes], stream: str, end: int, in_order: bool = True) -> Iterator[Chunk]:
        while data := file.read(max(0, min(_CHUNK_BYTES, end - self._offsets[stream]))):
            self._offsets[stream] += len(data)
            yield Chunk(stream, data, in_order, self._time)

    def _turns(self, files: dict[str, IO[bytes]], turns: str, ends: dict[str, int]) -> Iterator[Chunk]:
        if (only := self._streams) in LOGS:
            yield from self._chunks(files[only], only, ends[only])
            return
        in_order = turns != UNKNOWN
        if len(turns) <= 2 or any(ends[stream] - self._offsets[stream] > _CHUNK_BYTES for stream in LOGS):
            for stream in sorted((STDERR, STDOUT), key=turns.rfind):
                yield from self._chunks(files[stream], stream, ends[stream], in_order)
            return
        shares = {}
        for stream in set(turns):
            data = b"".join(chunk.data for chunk in self._chunks(files[stream], stream, ends[stream]))
            shares[stream] = iter(_share_out(data, turns.count(stream), stream))
        yield from (Chunk(stream, next(shares[stream]), True, self._time) for stream in turns)


def _share_out(data: bytes, turns: int, stream: str) -> list[bytes]:
    """Return a stream's bytes for each of its turns within one look: a line each.

    Lines to spare go to stderr's first turn and to stdout's last, as results are more often on stdout.
    """
    pieces = [piece for piece in _PIECE.findall(data) if piece]
    pieces = [b""] * (turns - len(pieces)) + pieces
    start = turns - 1 if stream == STDOUT else 0
    end = start + len(pieces) - turns + 1
    return [*pieces[:start], b"".join(pieces[start:end]), *pieces[end:]]
