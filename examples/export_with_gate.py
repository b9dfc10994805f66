"""Export a PyTorch network for the TDA4VM, and stop unless TIDL will run all of it rightly."""

import torch

import tidlcheck


class Segmenter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Conv2d(3, 16, 3, stride=2, padding=1),
            torch.nn.BatchNorm2d(16),
            torch.nn.PReLU(16),
            torch.nn.MaxPool2d(5, stride=1, padding=2),
            torch.nn.Conv2d(16, 4, 1),
            torch.nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.layers((image - 0.45) / 0.225)


torch.onnx.export(Segmenter().eval(), (torch.rand(1, 3, 64, 64),), "exported.onnx", input_names=["image"])

result = tidlcheck.fix("exported.onnx", device="tda4vm")
tidlcheck.check(result.model, device="tda4vm")  # Raises CheckFailed, with the findings as its text.
result.save("for_tidl.onnx")  # Raises ModelError if the changes could not be verified.
print("for_tidl.onnx passes, after:", ", ".join(change.name for change in result.applied))
