"""Export a MobileNetV2 that was trained on ImageNet. timm downloads its weights from Hugging Face."""

import timm
import torch

network = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True).eval()
torch.onnx.export(
    network,
    (torch.zeros(1, 3, 224, 224),),
    "mobilenet.onnx",
    input_names=["image"],
    output_names=["logits"],
    verbose=False,
)
print("wrote mobilenet.onnx")
