"""The sampling state of a server's requests."""

import inspect
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any, overload

import numpy as np

from . import _adaptive, _bans, _core
from ._keywords import unexpected_keyword
from ._lists import Array
from ._parameters import PARAMETERS, Trait
from ._request import (
    ID_LISTS,
    SETTINGS,
    Entries,
    read_array,
    read_bias,
    read_count,
    read_ids,
    read_seeds,
    read_settings,
    read_words,
)
from ._results import Step
from ._tables import Tables, memory_like

FREE = -1  # as a history's length it is out of range, so on a GPU it makes a bad row
ROOM_ON_A_GPU = 320  # ids in a list, before its table must grow; OpenAI allows a bias of 300

_OPERANDS = (*SETTINGS, "bias", "bias_ids")
_BANS = ("stop_token_ids", "bad_words")
#: A request that uses none of one of these costs its steps nothing for it.
_BITS = {name: 1 << place for place, name in enumerate((*_OPERANDS, *_BANS, *_adaptive.SWITCHES))}
_BITS["bias_ids"] = _BITS["bias"]
_ALL_OPERANDS = (1 << len(_OPERANDS)) - 1


def _bits(names: Iterable[str]) -> int:
    return reduce(or_, (_BITS.get(name, 0) for name in names), 0)


def _as_list(slots: Any) -> list[int]:
    if type(slots) is list and {int}.issuperset(map(type, slots)):
        return slots
    array = read_array("slots", slots)
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise TypeError(
            f"slots must be one list of integers, got {array.dtype} of shape {array.shape}"
        )
    return list(array.tolist())


def _check_keywords(names: Iterable[str]) -> None:
    for name in set(names) - _KEYWORDS:
        table = {"add": [(each,) for each in sorted(_KEYWORDS)]}
        raise TypeError(unexpected_keyword("add", name, table))


class Requests:
    """Each request's settings, seed, history and position, in tables by slot.

    The tables are on the device of `like`, an array such as the logits. `max_length` bounds a
    request's prompt and output together. `only` names the arguments of `add` that may be switched
    on, which spares a CUDA graph the rest. A request's tokens depend on nothing about its slot or
    the others. Use one object from one thread and one stream at a time.
    """

    def __init__(
        self,
        vocab_size: int,
        capacity: int,
        *,
        like: Any = None,
        order: str = "joint",
        keep_ties: bool = False,
        max_length: int = 8192,
        only: Iterable[str] | None = None,
    ) -> None:
        self.vocab_size = read_count("vocab_size", vocab_size, 1, 2**24)
        self.capacity = read_count("capacity", capacity, 1)
        self.max_length = read_count("max_length", max_length, 1)
        self._options: dict[str, Any] = {"order": order, "keep_ties": keep_ties}
        _core._check_arguments("step", [0.0], **self._options)
        served = _KEYWORDS if only is None else {only} if isinstance(only, str) else set(only)
        _check_keywords(served)
        implied = {"min_tokens": "stop_token_ids", "bad_words": "bias"}
        self._served = _bits([*served, *(implied[name] for name in served & implied.keys())])

        self._memory = memory = memory_like(like)
        self._tables = tables = Tables(memory, capacity + 1)  # see _adaptive.step
        room = (ROOM_ON_A_GPU if memory.is_gpu else 0,)
        for name, fill in SETTINGS.items():
            tables.declare(name, fill, room if name in ID_LISTS else ())
        tables.declare("bias", np.float32(0), room)
        tables.declare("bias_ids", np.int32(-1), room)
        tables.declare("seed", np.int64(0))
        tables.declare("history", np.int32(-1), (max_length,))
        tables.declare("history_length", np.int32(FREE))
        tables.declare("prompt_length", np.int32(0))
        _bans.declare(tables)
        _adaptive.declare(tables)

        # For tables on a GPU, the host counts the steps that it sees.
        self._lengths: Array = (
            np.full(capacity, FREE, np.int32) if memory.is_gpu else tables["history_length"]
        )
        self._uses: dict[int, int] = {}
        self._seeds: dict[int, int] = {}
        self._plans: dict[int, tuple[frozenset[str], dict[str, Any]]] = {}

    def __len__(self) -> int:
        """The number of slots in use."""
        return len(self._seeds)

    @overload
    def add(self, prompt_ids: Any, *, n: None = None, **settings: Any) -> int: ...
    @overload
    def add(self, prompt_ids: Any, *, n: int, **settings: Any) -> list[int]: ...
    def add(self, prompt_ids: Any, *, n: int | None = None, **settings: Any) -> int | list[int]:
        """Check a request, and return its slot; or with `n`, the slots of that many siblings.

        It takes every filter and edit that `step` reads by slot, and:
            seed: an integer or a generator; by default a fresh one.
            bias: a dict {id: value}.
            min_tokens, stop_token_ids: those ids are banned until that many tokens are drawn.
            bad_words: lists of ids that the output must not hold.
            mirostat_tau, mirostat_eta: Mirostat 2's target in bits (0 is off), and its rate.
            dynatemp_range, dynatemp_exponent: llama.cpp's dynamic temperature; a range of 0 is off.
            prompt_length: to resume a request, how many of `prompt_ids` are its prompt.

        Raises TypeError or ValueError for a bad request, and RuntimeError for a full table.
        Nothing has then changed.
        """
        count = 1 if n is None else read_count("n", n, 1, self.capacity)
        given = {name: value for name, value in settings.items() if value is not None}
        _check_keywords(settings)
        seed = given.pop("seed", None)
        adaptive = {name: given.pop(name) for name in _adaptive.DEFAULTS.keys() & given}
        entries = self._entries(prompt_ids, **given)
        entries |= _adaptive.entries(adaptive, entries)
        for name in entries:
            if _bits([name]) & ~self._served:
                raise ValueError(f"{name} must be off, as the `only` of these Requests omits it")
        slots: list[int] = np.flatnonzero(self._lengths[: self.capacity] == FREE)[:count].tolist()
        if len(slots) < count:
            raise RuntimeError(
                f"the table is full: {len(self)} of {self.capacity} slots are in use, and this "
                f"request needs {count}; remove one first, or raise capacity"
            )
        for slot, own in zip(slots, read_seeds(seed, count), strict=True):
            self._tables.write(slot, entries | {"seed": np.uint64(own).view(np.int64)})
            self._seeds[slot] = own
            self._lengths[slot] = entries["history_length"]
            self._uses[slot] = _bits(entries)
        self._plans.clear()  # a table may have moved
        return slots[0] if n is None else slots

    def _entries(
        self,
        prompt_ids: Any,
        /,
        *,
        bias: Any = None,
        min_tokens: int = 0,
        stop_token_ids: Any = (),
        bad_words: Any = (),
        prompt_length: int | None = None,
        **settings: Any,
    ) -> Entries:
        history = read_ids("prompt_ids", prompt_ids, self.vocab_size, skips_negative=True)
        if len(history) >= self.max_length:
            raise ValueError(
                f"prompt_ids is too long: its {len(history)} tokens leave no room for another "
                f"within max_length={self.max_length}"
            )
        prompt = len(history) if prompt_length is None else prompt_length
        prompt = read_count("prompt_length", prompt, 0, len(history))
        min_tokens = read_count("min_tokens", min_tokens, 0, self.max_length - prompt)
        stop_ids = read_ids("stop_token_ids", stop_token_ids, self.vocab_size)
        words = read_words(bad_words, self.vocab_size)
        return {
            "history": history,
            "history_length": len(history),
            "prompt_length": prompt,
            **read_settings(settings, self.vocab_size, self._options["order"]),
            **read_bias(bias, [int(word[0]) for word in words if len(word) == 1], self.vocab_size),
            **_bans.entries(
                stop_ids,
                prompt + min_tokens if min_tokens else 0,
                [word for word in words if len(word) > 1],
            ),
        }

    def remove(self, slot: int) -> None:
        """Free a slot for a later `add`."""
        slot = self._live(slot)
        with self._memory.as_current():
            self._tables["history_length"][slot] = FREE
        self._lengths[slot] = FREE
        del self._seeds[slot], self._uses[slot]

    def seed_of(self, slot: int) -> int:
        """The seed that repeats or resumes this request, also for a sibling or an unseeded one."""
        return self._seeds[self._live(slot)]

    def step(
        self,
        logits: Any,
        slots: Any,
        *,
        allowed: Any = None,
        allowed_ids: Any = None,
        indices: Any = None,
        top_n: int = 0,
        raw: bool = False,
    ) -> Step[Any]:
        """Draw the next token of each request in `slots`, and add it to that one's history.

        The arguments and the result are those of `sampler.step`. A bad row gets the token -1, and
        its request stays where it was. A slot that is free, repeated or at `max_length` raises
        ValueError before any request moves; in GPU memory, a free or full one is a bad row.
        """
        shape = getattr(logits, "shape", None) or np.shape(logits)
        if len(shape) != 2 or shape[1] != self.vocab_size:
            raise ValueError(
                f"logits must have shape (rows, {self.vocab_size}), the vocab_size, got "
                f"{tuple(shape)}; of padded ones, pass logits[:, :{self.vocab_size}]"
            )
        memory, listed = self._memory, None
        if memory.is_capturing():  # a replay may meet any request
            self._tables.are_captured = True
            uses = self._served
        elif memory.holds(slots):
            uses = reduce(or_, set(self._uses.values()), 0)
        else:
            slots = listed = _as_list(slots)
            uses = self._uses_of(listed)
            if memory.is_gpu:  # on the host the library checks the lengths, and is quicker
                self._check_lengths(listed)

        in_use, operands = self._plans.get(uses) or self._plan(uses)
        given = {**operands, "slots": slots, "top_n": top_n, "raw": raw}
        if not (allowed is allowed_ids is indices is None):
            given.update(allowed=allowed, allowed_ids=allowed_ids, indices=indices)
        try:
            if uses > _ALL_OPERANDS:
                result = self._compose(in_use, logits, given)
            else:
                result = _core._step_and_append(logits, **given)
        except ValueError as error:
            if str(error).partition(" ")[0] not in self._tables:
                raise
            self._check_lengths(listed or [])  # `add` has checked all other values
            raise ValueError(
                "logits must be on the tables' device; make Requests with like=logits"
            ) from error
        if listed and memory.is_gpu:
            self._lengths[listed] += 1
        return result

    def _compose(self, in_use: frozenset[str], logits: Any, given: dict[str, Any]) -> Step[Any]:
        """A step that needs more than the tables as they are."""
        with self._memory.as_current():
            if not in_use.isdisjoint(_BANS):
                given |= _bans.with_bans(self._tables, in_use)
            if in_use.isdisjoint(_adaptive.SWITCHES):
                return _core._step_and_append(logits, **given)
            return _adaptive.step(self._tables, in_use, logits, given)

    def _plan(self, uses: int) -> tuple[frozenset[str], dict[str, Any]]:
        """The names behind these bits, and the call's arguments."""
        tables = self._tables
        in_use = frozenset(name for name, bit in _BITS.items() if uses & bit)
        names = [name for name in _OPERANDS if name in in_use]
        if any(Trait.EDIT in PARAMETERS[name].traits for name in names):
            names.append("prompt_length")
        # With no edit, the history is only written to.
        operands = {name: tables[name] for name in ("seed", "history", "history_length", *names)}
        operands |= {"offset": tables["history_length"], "invalid_token": -1, **self._options}
        self._plans[uses] = in_use, operands
        return in_use, operands

    def _live(self, slot: int) -> int:
        slot = read_count("slot", slot, 0, self.capacity - 1)
        if slot not in self._seeds:
            raise ValueError(f"slot {slot} is free: its request was removed, or never added")
        return slot

    def _uses_of(self, slots: list[int]) -> int:
        """The bits of all that these requests use."""
        uses: set[Any] = set(map(self._uses.get, slots))
        if None not in uses and len(set(slots)) == len(slots):
            return reduce(or_, uses, 0)
        for slot in slots:
            self._live(slot)
        raise ValueError(f"slots must be distinct, got {max(slots, key=slots.count)} twice")

    def _check_lengths(self, slots: list[int]) -> None:
        lengths = self._lengths.take(slots).tolist()
        if self.max_length in lengths:
            raise ValueError(
                f"the request in slot {slots[lengths.index(self.max_length)]} is too long: it has "
                f"reached max_length={self.max_length}; remove it"
            ) from None


_KEYWORDS = {"n", "seed", *SETTINGS, *_adaptive.DEFAULTS} | {
    each.name
    for each in inspect.signature(Requests._entries).parameters.values()
    if each.kind == each.KEYWORD_ONLY
}
