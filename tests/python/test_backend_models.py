"""Small forms of real architectures through the backend, and one pretrained model."""

import pytest
import timm
import torch
import transformers
from torch import nn

from shapejit.torch import report

pytestmark = pytest.mark.usefixtures("inference")

SIZES = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "vocab_size": 100,
}


def compiled(model, **options):
    return torch.compile(model, backend="shapejit", options={"fallback": "eager"}, **options)


@pytest.mark.parametrize(
    ("name", "config", "most_kernels"),
    [
        ("test_efficientnet", {}, 32),
        ("test_convnext", {}, 47),
        ("vit_tiny_patch16_224", {"depth": 2, "img_size": 64}, 20),
        ("densenet121", {"block_config": (4, 3), "growth_rate": 8}, 30),
    ],
)
def test_a_network_from_timm_is_taken_whole(name, config, most_kernels, device):
    model = timm.create_model(name, **config).to(device).eval()
    fast, x = compiled(model, fullgraph=True), torch.randn(2, 3, 64, 64, device=device)
    torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
    made = report(fast, x)
    assert made.left == []
    assert len(made.kernels) <= most_kernels


@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorchs_own_transformer_is_taken(norm_first, device):
    model = (
        nn.Transformer(32, 4, 1, 1, 48, batch_first=True, norm_first=norm_first).to(device).eval()
    )
    x, y = torch.randn(2, 2, 7, 32, device=device)
    mask = model.generate_square_subsequent_mask(7, device)
    fast = compiled(model)
    for masks in ({}, {"src_mask": mask, "tgt_mask": mask}):
        torch.testing.assert_close(fast(x, y, **masks), model(x, y, **masks), rtol=1e-4, atol=1e-4)
    assert report(fast, x, y).left == []
    attention, padding = model.encoder.layers[0].self_attn, x[..., 0] > 1
    given = {"key_padding_mask": padding, "need_weights": False}
    torch.testing.assert_close(compiled(attention)(x, x, x, **given), attention(x, x, x, **given))


@pytest.mark.parametrize("kind", ["LlamaForCausalLM", "GPT2LMHeadModel"])
def test_generate_gives_the_same_tokens(kind, device):
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**SIZES, num_key_value_heads=2)).to(device).eval()

    def generate():
        prompt = torch.arange(3, 10, device=device)[None]
        given = {"max_new_tokens": 12, "output_logits": True, "return_dict_in_generate": True}
        result = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), min_new_tokens=12, **given
        )
        return result.sequences, result.logits

    expected = generate()
    model.forward = compiled(model.forward)
    torch.testing.assert_close(generate(), expected, rtol=1e-4, atol=1e-4)
    with torch.compiler.set_stance("fail_on_recompile"):
        made = report(generate)
    assert sum(line.startswith("attention") for _, line, *_ in made.kernels) == 2 * 12


def test_pretrained_minilm_embeds_padded_sentences():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        model = transformers.AutoModel.from_pretrained(name).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    fast = compiled(model, dynamic=True)
    for sentences in (["A cat.", "It sat on the mat all day."], ["One", "Two or three", "Four"]):
        given = tokenizer(sentences, padding=True, return_tensors="pt")
        torch.testing.assert_close(fast(**given)[0], model(**given)[0], rtol=0, atol=1e-4)
        model.pooler.dense.weight.data *= 2
        torch.testing.assert_close(fast(**given)[1], model(**given)[1], rtol=0, atol=1e-4)
    assert report(fast, **given).nodes_taken >= 90
