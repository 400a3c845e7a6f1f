"""The example of docs/sharding.md, on ranks that are already joined."""

import re
from pathlib import Path
from unittest import mock

from ranks import WORLD, on_ranks

PAGE = Path(__file__).parents[2] / "docs/sharding.md"


@on_ranks(WORLD)
def test_the_example_runs(group):
    example, names = re.search(r"```py\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], {}
    joining = dict.fromkeys(("init_process_group", "destroy_process_group"), mock.DEFAULT)
    with mock.patch.multiple("torch.distributed", **joining):
        exec(example, names)
    assert names["shard"].grad.shape == (8, 32000 // group.size())
