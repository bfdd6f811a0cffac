"""The restoration losses: Eq. 9 and 10 at quarter size, and one for the full-size image."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.network import normalize_pixels
from crack_perception.training.losses.vgg import build_vgg16_layers

_PERCEPTUAL_LAYERS = (3, 9, 15)
_MSE_FLOOR = 0.005  # of normalised pixels; a PSNR of about 36 dB
_LOG_MSE_SCALE = 0.1


def l1_loss(restored: Tensor, clear: Tensor) -> Tensor:
    """Compute Eq. 9 on normalised pixels."""
    return functional.l1_loss(normalize_pixels(restored.float()), normalize_pixels(clear))


def log_mse_loss(restored: Tensor, clear: Tensor) -> Tensor:
    """Compute the logarithm of each image's MSE, so that every dB of PSNR below the floor has the same weight.

    The brightness of a hazy scene is ambiguous, so half of the loss scores the error without its mean.
    """
    error = normalize_pixels(restored.float()) - normalize_pixels(clear)
    zero_mean_error = error - error.mean((2, 3), keepdim=True)
    mses = torch.stack([error, zero_mean_error]).square().mean((2, 3, 4))
    return _LOG_MSE_SCALE * torch.log1p(mses / _MSE_FLOOR).mean()


class PerceptualLoss(nn.Module):
    """The L1 distance between VGG16 features (Eq. 10)."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.layers = build_vgg16_layers(max(_PERCEPTUAL_LAYERS) + 1, pretrained).requires_grad_(False)

    def forward(self, restored: Tensor, clear: Tensor) -> Tensor:
        restored, clear = normalize_pixels(restored), normalize_pixels(clear)
        losses = []
        for index, layer in enumerate(self.layers):
            restored, clear = layer(restored), layer(clear)
            if index in _PERCEPTUAL_LAYERS:
                losses.append(functional.l1_loss(restored, clear))
        return torch.stack(losses).sum()
