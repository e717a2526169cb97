"""A Python client drives the verifier with trees of its own. A token's logits depend only on the tokens before it."""

import numpy as np
import pytest
from clients import Tree, VerifierClient, assert_same_bits

from refs.checkpoint import Checkpoint
from refs.target import Target

TAPS = (2, 0)
PAGE_TOKENS = 64


@pytest.fixture(scope="module", params=["f32", "bf16"])
def options(request, device):
    """On a GPU, float32 runs the general kernels, and bf16 at the real head sizes runs the tuned ones."""
    pair = request.getfixturevalue("tiny_pair" if request.param == "f32" else "real_heads_pair")
    return {"model": pair.target, "device": device, "dtype": request.param}


@pytest.fixture(scope="module")
def verifier(start_shared, options):
    return start_shared("verifier", **options)


@pytest.fixture
def client(verifier):
    with VerifierClient(verifier.address, [("grpc.max_receive_message_length", -1)]) as opened:
        yield opened.hello(TAPS)


def random_prompt(length, seed=0):
    return np.random.default_rng(seed).integers(0, 512, length).tolist()


def grow_randomly(tree, nodes, random, avoid=()):
    """Adds nodes until there are that many, with none of the tokens in `avoid`."""
    edges = set(zip(tree.parents, tree.tokens, strict=True))
    while len(tree.tokens) < nodes:
        parent, token = int(random.integers(len(tree.tokens))), int(random.integers(512))
        if (parent, token) not in edges and token not in avoid:
            edges.add((parent, token))
            tree.add(parent, token)
    return tree


def test_the_welcome_describes_the_model_and_its_kernels(client, options):
    config = Target(Checkpoint.read(options["model"])).config
    identity = client.welcome.model
    assert identity.vocab_size == config["vocab_size"]
    assert (identity.hidden_size, identity.num_layers) == (config["hidden_size"], config["num_hidden_layers"])
    assert client.welcome.feature_width == len(TAPS) * config["hidden_size"]
    assert client.welcome.max_context == config["max_position_embeddings"]
    assert client.welcome.on_gpu == (options["device"] == "cuda")
    if (options["device"], options["dtype"]) == ("cuda", "bf16"):
        assert client.welcome.kernels == "tuned"


def test_logits_features_and_log_probabilities_follow_the_reference(client, options):
    prompt = random_prompt(20)
    sequence = client.prefill(prompt, want_logits=True)
    reference = Target(Checkpoint.read(options["model"])).forward(prompt)
    # In bf16 a close call may route a token to another expert, so the typical row is what is compared.
    summary, tolerance = (np.max, 1e-4) if options["dtype"] == "f32" else (np.median, 0.1)
    for actual, expected in (sequence.logits, reference.logits), (sequence.features, reference.features(TAPS)):
        assert summary(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)) < tolerance
    last = sequence.logits[-1].astype(np.float64)
    assert sequence.root == last.argmax()
    assert sequence.logprob == pytest.approx(last.max() - np.log(np.exp(last).sum()), abs=1e-4)


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.9, "seed": 0}], ids=["greedy", "seeded"])
def test_a_chain_is_accepted_up_to_its_first_wrong_token(client, sampling):
    prompt = random_prompt(9)
    answer = client.continuation(prompt, 10, **sampling)
    for right in range(9):
        sequence = client.prefill(prompt, **sampling)
        drafts = answer[1:9]
        drafts[right:] = [token ^ 1 for token in drafts[right:]]
        (path,) = client.verify([Tree.chain(sequence, drafts)])
        assert path.nodes == list(range(right + 1))
        assert path.tokens == answer[1 : right + 2]


@pytest.mark.parametrize("prompt_length", [PAGE_TOKENS - 7, PAGE_TOKENS - 3, PAGE_TOKENS - 1, 2 * PAGE_TOKENS - 2])
def test_the_last_sibling_winning_across_a_page_edge_equals_a_straight_decode(client, prompt_length):
    depth, later = 6, 4
    prompt = random_prompt(prompt_length)
    straight = client.decode(client.prefill(prompt), depth + 1 + later)

    sequence = client.prefill(prompt)
    tree, winners = Tree.chain(sequence), [0]
    for step in straight[:depth]:
        for wrong in range(1, 4):
            tree.add(winners[-1], step.tokens[0] ^ wrong)
        winners.append(tree.add(winners[-1], step.tokens[0]))
    (path,) = client.verify([tree], want_logits=True)
    assert path.nodes == winners
    assert path.tokens == [step.tokens[0] for step in straight[: depth + 1]]
    assert path.logprobs == [step.logprobs[0] for step in straight[: depth + 1]]

    # Later tokens attend to every kept row of the cache, in every layer.
    after = client.decode(sequence, later)
    features = np.concatenate([path.features, *(step.features for step in after)])
    logits = np.concatenate([path.logits[winners], *(step.logits for step in after)])
    assert_same_bits(features, np.concatenate([step.features for step in straight]))
    assert_same_bits(logits, np.concatenate([step.logits for step in straight]))


def logits_decoded_alone(client, prompt, tokens):
    """Feeds the tokens one at a time, with nothing else in the step, and gives the logits after each."""
    sequence = client.prefill(prompt, skip_features=True)
    paths = [client.verify([Tree(sequence, [token], [-1])], want_logits=True)[0] for token in tokens]
    client.release(sequence)
    return np.concatenate([path.logits for path in paths])


def test_each_node_of_a_mixed_batch_equals_its_path_decoded_alone(client):
    random = np.random.default_rng(1)
    sizes = [1, 31, 32, 33, 64, 65]
    prompts = [random_prompt(length, seed=length) for length in (70, 33, 62, 5, 1, 12)]
    trees = [grow_randomly(Tree.chain(client.prefill(p)), size, random) for p, size in zip(prompts, sizes, strict=True)]
    for prompt, tree, path in zip(prompts, trees, client.verify(trees, want_logits=True), strict=True):
        for leaf in set(range(len(tree.tokens))) - set(tree.parents):
            assert_same_bits(path.logits[tree.nodes_to(leaf)], logits_decoded_alone(client, prompt, tree.path_to(leaf)))


def tree_hiding(sequence, answer, nodes, random):
    """Random nodes, among which the path that spells `answer` grows at even intervals."""
    tree, tip = Tree.chain(sequence), 0
    for size, token in zip(np.linspace(0, nodes - 1, len(answer) + 1)[1:], answer, strict=True):
        tip = grow_randomly(tree, int(size), random, avoid=answer).add(tip, token)
    return tree


def test_a_larger_tree_never_accepts_less_than_the_tree_inside_it(client):
    prompt = random_prompt(6)
    answer = client.continuation(prompt, 8)
    whole = tree_hiding(client.prefill(prompt), answer[1:7], 48, np.random.default_rng(2))
    inner = [Tree(client.prefill(prompt), whole.tokens[:size], whole.parents[:size]) for size in range(1, 49, 3)]
    paths = client.verify([*inner, whole])
    lengths = [len(path.nodes) for path in paths]
    assert lengths == sorted(lengths)
    assert set(lengths) == set(range(1, 8))
    for path in paths:
        assert path.nodes == paths[-1].nodes[: len(path.nodes)]
        assert path.tokens == answer[1 : len(path.nodes) + 1]


def test_a_batch_too_large_for_one_step_gets_one_acceptance(client):
    random = np.random.default_rng(3)
    sizes = [client.welcome.max_tree_nodes, 40, 5]
    prompts = [random_prompt(4, seed) for seed in range(len(sizes))]
    answers = [client.continuation(prompt, 4) for prompt in prompts]
    straight = [client.decode(client.prefill(prompt), 3) for prompt in prompts]
    trees = [
        tree_hiding(client.prefill(prompt, skip_features=size == 40), answer[1:3], size, random)
        for prompt, answer, size in zip(prompts, answers, sizes, strict=True)
    ]
    for path, steps, size in zip(client.verify(trees, want_logits=True), straight, sizes, strict=True):
        assert path.nodes[-1] == size - 1
        assert_same_bits(path.logits[path.nodes], np.concatenate([step.logits for step in steps]))
        if size != 40:
            assert_same_bits(path.features, np.concatenate([step.features for step in steps]))


def test_the_size_of_prefill_chunks_changes_nothing(client, start, options):
    prompt = random_prompt(150)
    whole = client.prefill(prompt, want_logits=True)
    assert len(whole.chunks) == 1
    chunking = start("verifier", prefill_chunk=37, **options)
    with VerifierClient(chunking.address) as other:
        pieces = other.hello(TAPS).prefill(prompt, want_logits=True)
        assert [(chunk.first_position, chunk.positions) for chunk in pieces.chunks] == [
            (first, min(37, 150 - first)) for first in range(0, 150, 37)
        ]
        assert_same_bits(pieces.logits, whole.logits)
        assert_same_bits(pieces.features, whole.features)

        late = other.prefill(prompt, features_from=80)
        assert (late.root, late.logprob) == (whole.root, whole.logprob)
        assert_same_bits(late.features, whole.features[80:])
        assert_same_bits(other.decode(late, 1)[0].logits, client.decode(whole, 1)[0].logits)


def test_requests_sent_without_waiting_are_answered_in_order(client):
    prompts = [random_prompt(5, seed) for seed in range(6)]
    roots = [client.prefill(prompt).root for prompt in prompts]
    for prompt in prompts:
        client.send_prefill(prompt)
    client.end_output()
    assert [client.receive_prefill().root for _ in prompts] == roots
    assert list(client.call) == []
