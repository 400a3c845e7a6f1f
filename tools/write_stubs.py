"""Rewrites the functions' part of sampler/_core.pyi from the table of operands.

Run it after a build: `python -m tools.write_stubs`.
"""

import re
from pathlib import Path

import sampler
from sampler._parameters import SIGNATURES, Kind, Parameter, Trait

STUBS = Path(__file__).parents[1] / "sampler/_core.pyi"
GENERATED = re.compile(r"(?<=# Written by tools/write_stubs.py.\n).*?(?=# Its end.\n)", re.DOTALL)

TYPES_BY_KIND = {
    Kind.REAL: "_Reals",
    Kind.INTEGER: "_Integers",
    Kind.VECTOR: "_Array",
    Kind.RESULT: "_Array",
    Kind.FLAG: "bool",
    Kind.COUNT: "int",
}
TYPES_BY_NAME = {
    **dict.fromkeys(("allowed_ids", "dry_breakers", "ngram_exempt"), "_Ids"),
    "bias": "_Array | _Bias | Sequence[_Bias | None]",
    "seed": "_Integers | _Generator | np.random.SeedSequence",
    "order": "_Order",
    "device": "_Device",
    "stream": "_Stream",
}
RESULTS = {
    "step": "Step[Any]",
    "verify_draft": "Verified[Any]",
    "verify_tree": "VerifiedTree[Any]",
}
ENTROPY_FORMS = {
    "emit_entropy: Literal[False] | None = False": "Logprobs[Any]",
    "emit_entropy: Literal[True]": "tuple[Logprobs[Any], Any]",
    "emit_entropy: bool": "Any",
}


def annotated(parameter: Parameter) -> str:
    usual = TYPES_BY_KIND.get(parameter.kind)
    if Trait.PADDED in parameter.traits:
        usual = "_Ragged"
    elif parameter.kind == Kind.INTEGER and Trait.FOR_ALL_ROWS not in parameter.traits:
        usual = "_Array"
    optional = "" if Trait.REQUIRED in parameter.traits else " | None"
    return f"{parameter.name}: {TYPES_BY_NAME.get(parameter.name, usual)}{optional}"


def taken_by_all(*functions: str) -> list[Parameter]:
    first, *others = (SIGNATURES[function] for function in functions)
    return [each for each in first if all(each in own for own in others)]


def group(name: str, base: str, members: list[Parameter]) -> str:
    fields = "".join(f"    {annotated(each)}\n" for each in members)
    return f"class {name}({base}, total=False):\n{fields}"


def function(name: str, groups: dict[str, list[Parameter]], flag: str = "") -> str:
    """`flag` replaces the line of `emit_entropy`, which decides what `logprobs` returns."""
    own = SIGNATURES[name]
    rest = max(
        (key for key in groups if {*groups[key]} <= {*own}), key=lambda key: len(groups[key])
    )
    lines = []
    for each in own:
        if Trait.POSITIONAL not in each.traits and "*" not in lines and each not in groups[rest]:
            lines.append("*")
        if each not in groups[rest]:
            default = "" if Trait.REQUIRED in each.traits else f" = {each.default}"
            lines.append(flag if each.name == "emit_entropy" else annotated(each) + default)
    parameters = "".join(f"    {line},\n" for line in [*lines, f"**settings: Unpack[{rest}]"])
    summary = getattr(sampler, name).__doc__.partition("\n")[0]
    result = ENTROPY_FORMS.get(flag) or RESULTS.get(name, "Any")
    return f'def {name}(\n{parameters}) -> {result}:\n    """{summary}"""\n'


def declarations(name: str, groups: dict[str, list[Parameter]]) -> str:
    if name != "logprobs":
        return function(name, groups)
    return "\n".join(f"@overload\n{function(name, groups, flag)}" for flag in ENTROPY_FORMS)


def stubs() -> str:
    """The whole file, as it should be."""
    common = taken_by_all(*SIGNATURES)
    editing = taken_by_all(*(name for name in SIGNATURES if "softmax" not in name))
    filtering = taken_by_all("mask_logits", "step", "verify_draft")
    groups = {"_Common": common, "_Editing": editing, "_Filtering": filtering}
    parts = [
        group("_Common", "TypedDict", common),
        group("_Editing", "_Common", [each for each in editing if each not in common]),
        group("_Filtering", "_Editing", [each for each in filtering if each not in editing]),
        *(declarations(name, groups) for name in SIGNATURES),
    ]
    return GENERATED.sub(lambda _: "\n".join(["", *parts, ""]), STUBS.read_text())


if __name__ == "__main__":
    STUBS.write_text(stubs())
