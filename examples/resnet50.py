"""Runs pretrained ResNet-50 through shapejit.torch, and checks it against PyTorch.

It needs torch and timm, which downloads the weights from Hugging Face.
"""

import argparse

import timm
import torch

import shapejit.torch

LARGEST_DIFFERENCE = 1e-3  # Of logits that span about 10.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="a photograph; by default, a smooth random one")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    model = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True).eval()
    if arguments.image:
        from PIL import Image

        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        x = prepare(Image.open(arguments.image).convert("RGB"))[None]
    else:
        torch.manual_seed(0)
        x = torch.nn.functional.interpolate(torch.randn(1, 3, 14, 14), 224, mode="bicubic")
    with torch.no_grad():
        expected = model(x)[0]

    x = x.to(arguments.device)
    fast = shapejit.torch.optimize(model.to(arguments.device), x)
    logits = fast(x)[0].cpu()

    difference = (logits - expected).abs().max().item()
    top, expected_top = (scores.topk(5).indices.tolist() for scores in (logits, expected))
    print(f"left in PyTorch: {fast.skipped or 'no convolution or linear layer'}")
    print(f"top five: {top}; PyTorch's: {expected_top}")
    print(f"the logits differ by at most {difference:.1e}")
    if top != expected_top or not difference <= LARGEST_DIFFERENCE:
        raise SystemExit("shapejit and PyTorch disagree")


if __name__ == "__main__":
    main()
