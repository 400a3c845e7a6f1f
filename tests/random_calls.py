"""One random call, checked against the reference, from any `random.Random`."""

import math

import numpy as np
from backends import assert_same_bits
from inputs import FLOAT_TYPES, KINDS, LARGEST, LAST_U, ORDERS, bitmask, laid_out, rows
from oracle import check_draft, check_filtering, check_softmax, check_step, check_tree, without_draw

import sampler

SPECIAL = [0.0, -0.0, 1e-45, -1e-45, 1e-38, 1, 88.7, -104, 65_504, 1e30, LARGEST, -LARGEST, -np.inf]
BAD = [np.nan, np.inf]
REALS = {
    "temperature": [0, 1e-45, 1e-39, 1e-30, 1e-4, 0.3, 0.7, 1, 1, 2, 100, 1e30, LARGEST],
    "top_p": [0, 1e-38, 0.1, 0.5, 0.8, 0.9, 0.95, 0.999, 1 - 2**-24, 1],
    "min_p": [0, 1e-45, 1e-30, 1e-8, 1e-3, 0.05, 0.5, 1 - 2**-24, 1],
    "top_n_sigma": [-1, 0, 1e-30, 0.1, 1, 1.5, 3, 1e30],
    "typical_p": [0, 0.1, 0.5, 0.9, 0.999, 1],
    "epsilon_cutoff": [0, 1e-30, 1e-5, 3e-4, 0.02, 0.5, 1],
    "xtc_probability": [0, 0.5, 1, 1],
    "xtc_threshold": [0, 1e-30, 1e-4, 0.01, 0.1, 0.5, 1],
    "softcap": [0, 1e-45, 0.5, 3, 30, LARGEST],
    "dry_multiplier": [0, 1e-30, 0.8, 5, 1e38],
    "dry_base": [1, 1 + 2**-23, 1.1, 1.75, 1e30],
    "sink": [*SPECIAL, 3, 20],
    "repetition_penalty": [1e-30, 0.5, 1, 1.1, 1.3, 2, 1e30],
    "frequency_penalty": [-2, 0, 1e-45, 0.1, 0.7, 1e38],
    "presence_penalty": [-2, 0, 0.3, 100, LARGEST],
    "uniform": [0, 2**-53, 0.25, 0.5, 0.123456789, 0.9, 0.999999, LAST_U],
}
RARER_FILTERS = ["top_n_sigma", "typical_p", "epsilon_cutoff", "xtc_probability", "xtc_threshold"]
WINDOWS = [-1, 0, 1, 2, 7, 64, 1000, 2**31 - 1]


class RandomCall:
    """Choices come from `random`, which Hypothesis can shrink; bulk data comes from NumPy."""

    def __init__(self, random, backend):
        self.random, self.backend = random, backend
        self.rng = np.random.default_rng(random.getrandbits(32))
        longest = random.choice([8, 40, 40, 300, 300, 2500, 2500, 9000, 9000, 40_000])
        self.length = random.randint(1, longest)

    def sometimes(self, odds=2):
        return self.random.randrange(odds) == odds - 1

    def layout(self, array):
        if not array.ndim or not self.sometimes():
            return array
        choice = self.random.choice
        array = laid_out(
            array,
            shift=self.random.randrange(9),
            step=choice([1, 1, 1, 2, 3, -1, -2]),
            padding=choice([0, 1, 7]),
            axes=self.rng.permutation(array.ndim) if self.sometimes(4) else None,
            flip=self.sometimes(4),
            byte_shift=self.sometimes(20),
        )
        return array

    @np.errstate(over="ignore")
    def values(self, shape, bad=True):
        dtype = self.random.choice(FLOAT_TYPES)
        kind = self.random.choice(list(KINDS))
        values = rows(kind, self.rng, math.prod(shape), self.length, dtype)
        for _ in range(self.random.choice([0, 0, 1, 3]) if values.size else 0):
            special = self.random.choice(BAD if bad and self.sometimes(12) else SPECIAL)
            values.flat[self.rng.integers(values.size, size=self.random.choice([1, 5]))] = special
        return values.reshape(*shape, self.length)

    def logits(self, shape):
        logits = self.layout(self.values(shape))
        if self.sometimes(10) and logits.size:
            logits = np.broadcast_to(logits.take([0], self.rng.integers(logits.ndim)), logits.shape)
        return logits

    def setting(self, choices, shape, dtypes):
        """A scalar, or an array that broadcasts to `shape`."""
        if not self.sometimes():
            return self.random.choice(choices)
        shape = [1 if self.sometimes(5) else size for size in shape] + [1] * self.sometimes(6)
        return self.layout(np.array(self.rng.choice(choices, shape), self.random.choice(dtypes)))

    def reals(self, names, shape):
        return {
            name: self.setting(REALS[name], shape, ["f8"] if name == "uniform" else ["f4", "f8"])
            for name in names
            if self.sometimes()
        }

    def integers(self, choices, shape):
        return self.setting(choices, shape, ["i4", "i8"])

    def ids(self, shape, lowest=-1):
        ids = self.rng.integers(lowest, min(self.length, self.random.choice([5, 10**6])), shape)
        return self.layout(ids.astype(self.random.choice(["i4", "i8"])))

    def filters(self, shape):
        filters = self.reals(["temperature", "top_p", "min_p"], shape)
        if self.sometimes():
            counts = [0, -1, 1, 2, 50, self.length - 1, self.length, 2**31 - 1]
            counts += self.rng.integers(1, self.length + 1, 4).tolist()
            filters["top_k"] = self.integers(counts, shape)
        if self.sometimes():
            filters |= self.reals(RARER_FILTERS, shape)
            if self.sometimes():
                filters["min_keep"] = self.integers([0, 1, 2, 5, 300, 2**31 - 1], shape)
        return filters | {"order": self.random.choice(ORDERS), "keep_ties": self.sometimes()}

    def repeats(self, tables):
        """The settings that read a history as a sequence."""
        choices = dict.fromkeys(("penalty_window", "dry_window", "ngram_window"), WINDOWS)
        choices |= {"dry_allowed_length": [0, 1, 2, 5], "no_repeat_ngram": [0, 1, 2, 3, 6, 40]}
        edits = self.reals(["dry_multiplier", "dry_base"], tables)
        edits |= {
            name: self.integers(choices[name], tables) for name in choices if self.sometimes()
        }
        for name in ("dry_breakers", "ngram_exempt"):
            if self.sometimes():
                edits[name] = self.ids((*tables, self.random.choice([0, 1, 2, 300])))
        return edits

    def history(self, shape):
        """Random ids, or a run of them over and over, with a few changed."""
        ids = self.ids(shape, lowest=-3)
        if self.sometimes():
            return ids
        repeated = ids[..., np.arange(shape[-1]) % self.random.choice([1, 2, 3, 17])]
        return self.layout(np.where(self.rng.random(shape) < 0.02, ids, repeated))

    def edits(self, tables, mask_shape):
        edits = self.reals(["softcap"], tables) if self.sometimes() else {}
        if self.sometimes(5):
            edits["bias"] = self.layout(self.values(tables, bad=False))
        elif self.sometimes():
            shape = (*tables, self.random.choice([0, 1, 7, 300]))
            bias = self.rng.choice([*SPECIAL, *self.rng.normal(0, 4, 200)], shape)
            edits |= {"bias": self.layout(bias), "bias_ids": self.ids(shape)}
        if self.sometimes():
            size = self.random.choice([0, 1, 9, 200, 5000])
            edits["history"] = self.history((*tables, size))
            edits |= self.repeats(tables) if self.sometimes() else {}
            edits |= self.reals([name for name in REALS if "penalty" in name], tables)
            for name in ("history_length", "prompt_length"):
                if self.sometimes():
                    edits[name] = self.integers([0, size // 3, size // 2, size], tables)
        if self.sometimes():
            density = self.random.choice([0.02, 0.5, 0.99])
            if self.sometimes():
                edits["allowed"] = self.layout(
                    self.rng.random((*mask_shape, self.length)) < density
                )
            else:
                width = self.length + self.random.choice([0, 0, 0, -40, 70]) * (self.length > 90)
                edits["allowed"] = self.layout(
                    bitmask(self.rng.random((*mask_shape, width)) < density)
                )
        if self.sometimes(3):
            edits["allowed_ids"] = self.ids(
                (*mask_shape, self.random.choice([0, 1, 5, 40, 150, 3000]))
            )
        return edits

    def seeds(self, tables, shape):
        per_row = self.layout(self.rng.integers(-(2**63), 2**63, tables, np.int64))
        seed = np.asarray(per_row) if self.sometimes() else self.random.getrandbits(64)
        return {"seed": seed, "offset": self.integers([0, 1, -1, 2**31 - 1], shape)}

    def shape(self):
        if self.length > 2500 or self.backend.size(False, True):
            return self.random.choice([(), (1,), (2,), (3,), (1, 2)])
        return self.random.choice([(), (1,), (2,), (3,), (5,), (0,), (2, 3), (2, 1, 2)])

    def slots(self, shape):
        """The argument, if any, and the shape of the tables."""
        if len(shape) != 1 or not self.sometimes(3):
            return {}, shape
        return {"slots": self.layout(self.rng.integers(4, size=shape))}, (4,)

    def check_output(self, function, logits, arguments):
        """Any `out` gets the float32 result, rounded."""
        in_place = self.sometimes(3) and "indices" not in arguments and logits.flags.writeable
        wide = getattr(sampler, function)(logits.astype(np.float32), **arguments)
        dtypes = FLOAT_TYPES
        if function == "mask_logits":  # which takes none that would round a kept logit
            dtypes = (np.float32, getattr(sampler, function)(logits, **arguments).dtype)
        out = (
            logits
            if in_place and logits.dtype in dtypes
            else self.layout(np.zeros(wide.shape, self.random.choice(dtypes)))
        )
        actual = self.backend.call(function, logits, out=out, **arguments)
        with np.errstate(over="ignore"):
            expected = wide.astype(out.dtype)
        assert_same_bits(actual, np.where(np.isnan(wide) & np.isnan(actual), actual, expected))

    def check_filtering(self):
        shape = self.shape()
        logits, arguments = self.logits(shape), {}
        if len(shape) == 1 and len(logits) and self.sometimes(3):
            shape = (self.random.randint(0, 3),)
            arguments["indices"] = self.layout(self.rng.integers(len(logits), size=shape))
        slots, tables = self.slots(shape)
        arguments |= slots | self.filters(tables)
        if self.sometimes(6):
            logits = (
                logits
                if self.sometimes(10)
                else self.layout(np.where(logits == -np.inf, 0, abs(logits)))
            )
            arguments |= {"from_logits": False, "temperature": self.integers([1, 1, 0], tables)}
            arguments |= {"top_n_sigma": 0, "typical_p": 1}
        elif self.sometimes(3):
            arguments |= self.edits(tables, shape)
        arguments |= self.reals(["uniform"], shape) or self.seeds(tables, shape)
        if "xtc_probability" in arguments:
            arguments.setdefault("seed", 3)
        if "uniform" not in arguments and self.sometimes(4):
            arguments["num_samples"] = self.random.choice([1, 3, 600])

        scored = np.asarray(self.ids(shape)) if self.sometimes() else None
        if scored is not None and self.sometimes(4):
            scored = np.where(scored % 2, -100, scored)
        top_n = self.random.choice([0, 1, 5, 70, 600, self.length + 1])
        check_filtering(self.backend, logits, scored=scored, top_n=top_n, **arguments)
        dense = without_draw(arguments)
        masks = "from_logits" not in dense and self.sometimes()
        self.check_output("mask_logits" if masks else "masked_probs", logits, dense)

    def check_softmax(self):
        shape = self.shape()
        x, arguments = self.logits(shape), self.reals(["temperature", "sink"], shape)
        check_softmax(self.backend, x, **arguments)
        self.check_output(self.random.choice(["softmax", "log_softmax"]), x, arguments)

    def check_draft(self):
        count, width = self.random.randint(1, 2), self.random.randint(0, 3)
        target = self.logits((count, width + 1))
        drafter = target[:, :width] if self.sometimes() else self.values((count, width))
        temperature = self.random.choice([0, 1, 2])
        draft, q = sampler.sample(
            drafter, temperature=temperature, seed=0, emit_dist=True, invalid_token=0
        )
        draft[self.rng.random(draft.shape) < 0.1] = -1
        slots, tables = self.slots((count,))
        arguments = slots | self.filters(tables) | self.seeds(tables, (count,))
        if self.sometimes():
            arguments |= self.edits(tables, (count, width + 1))
        q = self.layout(q) if self.sometimes() else None
        check_draft(self.backend, target, self.layout(draft), q, **arguments)

    def check_tree(self):
        count, size = self.random.randint(1, 2), self.random.randint(1, 6)
        target = self.logits((count, size))
        parents = (self.rng.random((count, size)) * np.arange(size)).astype(int)
        if self.sometimes():
            parents[:] = np.arange(size) - 1
        parents[self.rng.random(parents.shape) < 0.1] = -1
        slots, tables = self.slots((count,))
        arguments = slots | self.filters(tables) | self.seeds(tables, (count,))
        if self.sometimes():
            arguments |= self.edits(tables, (count, size))
        # Each round makes the tree hold one more of the tokens that its root's path draws.
        draft = np.zeros((count, size), int)
        for _ in range(self.random.randrange(size)):
            tree = sampler.verify_tree(target, draft, parents, invalid_token=0, **arguments)
            for request, (tokens, drawn, nodes) in enumerate(zip(*tree, strict=True)):
                draft[request, parents[request] == nodes[drawn - 1]] = tokens[drawn - 1]
        check_tree(self.backend, target, self.layout(draft), self.layout(parents), **arguments)

    def check_step(self):
        shape = self.shape()
        slots, tables = self.slots(shape)
        arguments = slots | self.filters(tables) | self.seeds(tables, shape)
        if self.sometimes():
            arguments |= self.edits(tables, shape)
        if self.sometimes(4):
            del arguments["offset"]
        top_n = self.random.choice([0, 1, 5, 600])
        check_step(self.backend, self.logits(shape), raw=self.sometimes(), top_n=top_n, **arguments)
