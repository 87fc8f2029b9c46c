"""Unmodified networks from timm, transformers and torchvision, with random weights and inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

from unet import UNet

Inputs = Callable[[int], dict[str, Tensor]]


class FromTransformers(NamedTuple):
    model: str
    inputs: Inputs
    config: dict[str, Any] = {}
    part: str = ""


def words(length: int, *names: str) -> Inputs:
    def draw(batch: int) -> dict[str, Tensor]:
        ids = {name: torch.randint(5, 1000, (batch, length)) for name in ("input_ids", *names)}
        return ids | {"attention_mask": torch.ones(batch, length, dtype=torch.long)}

    return draw


def floats(name: str, *shape: int) -> Inputs:
    return lambda batch: {name: torch.randn(batch, *shape)}


def sized(width: int, layers: int, heads: int, inner: int, **more: Any) -> dict[str, Any]:
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return sizes | {"intermediate_size": inner} | more


MINILM = sized(384, 6, 12, 1536)
SMALL = sized(512, 6, 8, 2048)
DECODER = sized(576, 6, 9, 1536, num_key_value_heads=3, head_dim=64, vocab_size=8192)
WHISPER_BASE = {
    "d_model": 512,
    "encoder_layers": 6,
    "encoder_attention_heads": 8,
    "encoder_ffn_dim": 2048,
    "decoder_layers": 1,
    "decoder_attention_heads": 8,
}

TRANSFORMERS = {
    "bert": FromTransformers("BertModel", words(128)),
    "minilm_8": FromTransformers("BertModel", words(8), MINILM),
    "minilm_32": FromTransformers("BertModel", words(32), MINILM),
    "whisper_encoder": FromTransformers(
        "WhisperModel", floats("input_features", 80, 3000), WHISPER_BASE, "encoder"
    ),
    "detr": FromTransformers("DetrForObjectDetection", floats("pixel_values", 3, 480, 640)),
    "albert": FromTransformers("AlbertModel", words(128), SMALL),
    "bart": FromTransformers(
        "BartModel",
        words(64, "decoder_input_ids"),
        {"d_model": 512, "encoder_layers": 3, "decoder_layers": 3},
    ),
    "clip_text": FromTransformers("CLIPTextModel", words(77)),
    "deberta_v2": FromTransformers(
        "DebertaV2Model",
        words(128),
        SMALL | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    ),
    "distilbert": FromTransformers("DistilBertModel", words(128)),
    "gemma": FromTransformers("GemmaForCausalLM", words(64), DECODER),
    "gpt2": FromTransformers("GPT2LMHeadModel", words(64), {"n_layer": 6}),
    "gpt_neox": FromTransformers("GPTNeoXForCausalLM", words(64), SMALL),
    "llama": FromTransformers("LlamaForCausalLM", words(64), DECODER),
    "mobilebert": FromTransformers("MobileBertModel", words(128), {"num_hidden_layers": 8}),
    "modernbert": FromTransformers("ModernBertModel", words(128), SMALL),
    "mpnet": FromTransformers("MPNetModel", words(128), SMALL),
    "qwen3": FromTransformers("Qwen3ForCausalLM", words(64), DECODER),
    "segformer": FromTransformers(
        "SegformerForSemanticSegmentation", floats("pixel_values", 3, 256, 256)
    ),
    "t5": FromTransformers("T5Model", words(64, "decoder_input_ids")),
    "wav2vec2": FromTransformers("Wav2Vec2Model", floats("input_values", 32000), SMALL),
    "wav2vec2_base": FromTransformers("Wav2Vec2Model", floats("input_values", 48000)),
}

# Each has a maker, and the shape of one input.
CONVOLUTIONAL: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "hifigan": (
        lambda: transformers.SpeechT5HifiGan(
            transformers.SpeechT5HifiGanConfig(initializer_range=0.03)
        ),
        (400, 80),
    ),
    "r3d_18": (torchvision.models.video.r3d_18, (3, 16, 112, 112)),
    "unet": (UNet, (3, 256, 256)),
}

GPU_HEADLINE = """resnet50 mobilenetv3_large_100 efficientnet_b0 convnext_tiny vit_base_patch16_224
    bert whisper_encoder""".split()
OTHERS_FROM_TIMM = """beit_base_patch16_224 coatnet_nano_rw_224 convnextv2_atto cspdarknet53
    deit_tiny_patch16_224 densenet121 dla34 edgenext_xx_small efficientformerv2_s0 ghostnet_100
    inception_v3 levit_128s mixer_s16_224 mobilenetv4_conv_small mobilevit_xs nf_resnet26
    poolformer_s12 pvt_v2_b0 regnety_008 repvgg_a0 resnest14d swin_tiny_patch4_window7_224
    tf_efficientnetv2_b0 xcit_nano_12_p16_224""".split()
# These copy between the host and the GPU as they run, so no CUDA graph can hold them.
UNCAPTURABLE = {"bart", "mpnet", "edgenext_xx_small"}
CPU_HEADLINE = [*GPU_HEADLINE, "resnet18", "minilm_8", "minilm_32", "detr"]
EVERY_CONVOLUTION = ["wav2vec2_base", *CONVOLUTIONAL]
OTHERS = [name for name in TRANSFORMERS if name not in CPU_HEADLINE + EVERY_CONVOLUTION]
LISTS = {
    "gpu": GPU_HEADLINE,
    "gpu_batched": GPU_HEADLINE[:6],
    "cpu": CPU_HEADLINE,
    "convolutions": EVERY_CONVOLUTION,
    "others": OTHERS + OTHERS_FROM_TIMM,
}


def _bring_to_life(model: nn.Module, example: Callable[[], Any]) -> None:
    """A new model has branches that are scaled to nothing, and values that fade or explode."""
    for name, parameter in model.named_parameters():
        if parameter.abs().max() < 1e-3:
            is_scale = parameter.numel() == max(parameter.shape, default=1) and "bias" not in name
            parameter.uniform_(*((0.1, 0.3) if is_scale else (-0.05, 0.05)))
    norms = [part for part in model.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = None
    if norms:
        example()
    for norm in norms:
        norm.eval().momentum = 0.1
        norm.running_var.add_(0.5 * norm.running_var.mean())


class Network(nn.Module):
    """Takes a model's inputs in order, as the exporters need, and gives its first result."""

    def __init__(self, name: str) -> None:
        super().__init__()
        torch.manual_seed(0)
        if name in TRANSFORMERS:
            model, self.draw, config, part = TRANSFORMERS[name]
            kind = getattr(transformers, model)
            self.model = kind(kind.config_class(**config)).get_submodule(part)
            self.names = list(self.draw(1))
        elif name in CONVOLUTIONAL:
            make, shape = CONVOLUTIONAL[name]
            self.model, self.draw, self.names = make(), floats("x", *shape), []
        else:
            self.model = timm.create_model(name)
            self.draw, self.names = floats("x", *self.model.default_cfg["input_size"]), []
        with torch.no_grad():
            _bring_to_life(self.eval(), lambda: self(*self.draw(4).values()))

    def forward(self, *inputs: Tensor) -> Any:
        if not self.names:
            return self.model(*inputs)
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]
