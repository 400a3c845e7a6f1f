"""FlashInfer's meanings. tests/engines holds the signatures against its own."""

import pytest
import torch
from scipy import stats

from sampler.integrations import flashinfer as sampling

PROBS = torch.tensor([0.4, 0.2, 0.15, 0.1, 0.06, 0.04, 0.03, 0.02])
TIED = torch.tensor([0.1, 0.2, 0.2, 0.3, 0.2])
DRAWS = 20_000


def assert_drawn_from(tokens, weights):
    counts = torch.bincount(tokens, minlength=len(weights)).double()
    assert torch.equal(counts > 0, weights > 0)
    expected = weights.double() / weights.double().sum() * len(tokens)
    assert stats.chisquare(counts[weights > 0], expected[weights > 0]).pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "row", "settings", "kept"),
    [
        ("sampling_from_logits", PROBS, (), range(8)),
        ("sampling_from_probs", PROBS, (), range(8)),
        ("top_k_sampling_from_probs", TIED, (2,), [1, 2, 3, 4]),
        ("top_p_sampling_from_probs", TIED, (0.4,), [1, 2, 3, 4]),
        ("min_p_sampling_from_probs", PROBS, (0.3,), [0, 1, 2]),
        ("top_k_top_p_sampling_from_logits", PROBS, (4, 0.8), [0, 1, 2]),
        ("top_k_top_p_sampling_from_probs", PROBS, (4, 0.8), [0, 1, 2]),
        ("top_k_top_p_sampling_from_logits", PROBS, (4, 0.8, None, "joint"), [0, 1, 2, 3]),
        ("top_k_top_p_sampling_from_probs", PROBS, (4, 0.8, None, "joint"), [0, 1, 2, 3]),
    ],
)
def test_tokens_are_int32_draws_from_the_kept_set(name, row, settings, kept):
    source = (row.log() if name.endswith("logits") else row).expand(DRAWS, -1)
    tokens = getattr(sampling, name)(source, *settings, seed=1, offset=0)
    assert tokens.dtype == torch.int32
    assert_drawn_from(tokens, row * torch.isin(torch.arange(len(row)), torch.tensor(kept)))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_with_indices_filters_belong_to_the_source_row(dtype):
    probs, indices = torch.stack([PROBS, PROBS.flip(0)]), torch.tensor([1, 0] * DRAWS, dtype=dtype)
    tokens = sampling.top_k_sampling_from_probs(
        probs, torch.tensor([2, 1]), indices, seed=1, offset=0
    )
    assert tokens.dtype == dtype
    assert tokens[::2].unique().tolist() == [7]
    assert_drawn_from(tokens[1::2], PROBS * (PROBS >= 0.2))


@pytest.mark.parametrize("length", [1, DRAWS])
@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64])
def test_rows_with_equal_seed_tensors_draw_independently(length, dtype):
    key = torch.full((length,), 42).to(dtype)
    tokens = sampling.sampling_from_probs(PROBS.expand(DRAWS, -1), seed=key, offset=key)
    assert_drawn_from(tokens, PROBS)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.mark.parametrize("seed", [7, 2**64 - 1])
def test_a_seed_draws_as_a_tensor_full_of_it_does(device, seed):
    probs = torch.full((4, 3, 1000), 0.001, device=device)
    drafts = torch.zeros(4, 2, dtype=torch.int32, device=device)

    def draws(**key):
        chain = sampling.chain_speculative_sampling(2 * probs[:, 1:], drafts, probs, **key)
        return [x.tolist() for x in (sampling.sampling_from_probs(probs[:, 0], **key), *chain)]

    want = draws(seed=seed, offset=3)
    assert len(set(want[0])) == 4
    for length in (1, 4):
        seeds = torch.tensor([seed] * length, dtype=torch.uint64).to(device)
        assert draws(seed=seeds, offset=torch.full((length,), 3, device=device)) == want


@pytest.mark.parametrize("length", [1, 3, 5])
def test_a_filter_tensor_of_the_wrong_length_is_refused(length):
    probs, wrong = PROBS.expand(4, -1), torch.ones(length, dtype=torch.int32)
    for function, name, rest in [
        (sampling.top_k_sampling_from_probs, "top_k", ()),
        (sampling.top_p_sampling_from_probs, "top_p", (torch.tensor([0, 0, 0]),)),
        (sampling.min_p_sampling_from_probs, "min_p", ()),
        (sampling.top_k_renorm_probs, "top_k", ()),
        (sampling.top_p_renorm_probs, "top_p", ()),
        (sampling.top_k_mask_logits, "top_k", ()),
    ]:
        with pytest.raises(ValueError, match=f"{name} must .* each of the 4 rows"):
            function(probs, wrong, *rest)


def test_batch_invariant_rows_cannot_share_one_key():
    with pytest.raises(ValueError, match="a value for each row"):
        sampling.sampling_from_probs(PROBS.expand(2, -1), seed=1, offset=0, batch_invariant=True)


def test_batch_invariant_tokens_depend_on_their_own_key_alone():
    def draw(seeds):
        logits = torch.zeros(len(seeds), 1000)
        key = {"seed": seeds, "offset": seeds + 1}
        return sampling.sampling_from_logits(logits, **key, batch_invariant=True).tolist()

    seeds = torch.arange(5)
    assert draw(seeds) == draw(seeds.flip(0))[::-1] == [draw(seed[None])[0] for seed in seeds]


def test_generators_govern_the_draws_and_advance():
    def draw(generator=None):
        return sampling.sampling_from_probs(PROBS.expand(40, -1), generator=generator).tolist()

    own = torch.Generator().manual_seed(3)
    expected = [draw(own), draw(own)]
    torch.manual_seed(3)
    assert [draw(), draw()] == expected
    assert expected[0] != expected[1]


def test_bad_rows_give_token_0_or_an_error_on_request():
    probs = torch.tensor([[0.0, 0, 1], [0, 0, 0], [torch.nan, 0, 1]])
    tokens, valid = sampling.sampling_from_probs(probs, return_valid=True)
    assert tokens.tolist() == sampling.sampling_from_probs(probs).tolist() == [2, 0, 0]
    assert valid.tolist() == [True, False, False]
    with pytest.raises(ValueError, match="Input probs contains NaN"):
        sampling.top_p_sampling_from_probs(probs, 0.5, check_nan=True)
    with pytest.raises(ValueError, match="filter_apply_order"):
        sampling.top_k_top_p_sampling_from_probs(probs, 2, 0.5, filter_apply_order="top_p_first")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dense_results_keep_ties_and_have_flashinfers_dtypes(dtype):
    probs = (TIED * 10 / 16)[None].to(dtype)
    renormalised = torch.tensor([[0, 2, 2, 3, 2]]) / 9
    torch.testing.assert_close(sampling.top_k_renorm_probs(probs, 2), renormalised.to(dtype))
    torch.testing.assert_close(
        sampling.top_p_renorm_probs(probs, torch.tensor([0.4])), renormalised
    )
    masked = probs.masked_fill(renormalised == 0, -torch.inf)
    assert torch.equal(sampling.top_k_mask_logits(probs, 2), masked)
    torch.testing.assert_close(sampling.softmax(probs, 0.5), (probs.float() * 2).softmax(-1))
    narrow = sampling.log_softmax(probs, out_dtype=dtype)
    torch.testing.assert_close(narrow, probs.float().log_softmax(-1).to(dtype))


def test_log_probs_match_pytorch():
    logits = torch.randn(2, 3, 50, generator=torch.Generator().manual_seed(0))
    temperature = torch.linspace(0.5, 2, 6)
    scaled = logits / temperature.reshape(2, 3, 1)
    ids = torch.tensor([7, 49, 50, -2]).expand(2, 3, 4)
    logprobs, lse = sampling.log_probs(logits, ids, temperature, return_lse=True)
    torch.testing.assert_close(logprobs[..., :2], scaled.log_softmax(-1)[..., [7, 49]])
    assert logprobs[..., 2:].isnan().all()
    torch.testing.assert_close(lse, scaled.logsumexp(-1))


def test_a_draw_can_return_its_whole_and_kept_logprobs():
    logits, whole = PROBS.log().expand(20, -1), torch.empty(20)
    wanted = {"batch_invariant": True, "logprob_out": whole, "return_kept_logprob": True}
    key = {"seed": torch.arange(20), "offset": torch.zeros(20, dtype=torch.int64)}
    tokens, given, kept = sampling.top_k_top_p_sampling_from_logits(logits, 2, 1.0, **key, **wanted)
    assert given is whole
    torch.testing.assert_close(whole, PROBS[tokens].log())
    torch.testing.assert_close(kept, (PROBS[tokens] / 0.6).log())
    assert torch.equal(kept, sampling.log_probs(logits, tokens, top_k=2, batch_invariant=True))


@pytest.mark.parametrize(
    "key",
    [{}, {"seed": 1, "offset": 4}, dict.fromkeys(["seed", "offset"], torch.full((DRAWS,), 4))],
    ids=["generator", "scalars", "tensors"],
)
def test_chain_speculative_sampling_yields_the_target_and_counts(key):
    torch.manual_seed(0)
    draft, target = PROBS.flip(0).expand(DRAWS, 3, -1), PROBS.expand(DRAWS, 4, -1)
    ids = torch.multinomial(draft[:, 0], 3, replacement=True).int()
    totals = torch.full((DRAWS,), 10, dtype=torch.int32)
    tokens, accepted, emitted = sampling.chain_speculative_sampling(
        draft, ids, target, totals, **key
    )
    assert tokens.dtype == accepted.dtype == emitted.dtype == torch.int32
    assert accepted is totals
    assert torch.equal((tokens >= 0).sum(-1) - 1, emitted.long())
    assert_drawn_from(tokens[:, 0], PROBS)
    assert_drawn_from(tokens[emitted > 0, 1], PROBS)
    passes = float(torch.minimum(PROBS, PROBS.flip(0)).sum())
    assert_drawn_from(accepted - 10, torch.tensor(stats.binom.pmf(range(4), 3, passes)))


@pytest.mark.parametrize("seed", [5, torch.tensor([5])])
def test_softcap_sampling_caps_then_draws(seed):
    row = torch.tensor([9.0, 1.0, -2.0, 3.0], dtype=torch.bfloat16)
    expected = torch.softmax((row.double() / 2).tanh() * 2 / 0.5, -1)
    first, drawn, entropy, probs = sampling.softcap_sampling_from_logits(
        row.expand(2 * DRAWS, -1), torch.tensor([0.5, 0.0]), seed, 2.0
    )
    assert first.unique().tolist() == drawn[DRAWS:].unique().tolist() == [0]
    assert_drawn_from(drawn[:DRAWS], expected)
    torch.testing.assert_close(probs[0], expected.bfloat16())
    torch.testing.assert_close(entropy[0], -(expected * expected.log()).sum().float())
    assert entropy[-1] == 0
