"""RVT for inference alone: the same function, with LayerScale and BatchNorm folded into the layers before them."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from models.events.backbone import TransformerBlock
from models.events.neck import ConvUnit
from models.events.rvt import RVT


class PlainResidual(nn.Module):
    def forward(self, trunk: Tensor, branch: Tensor) -> Tensor:
        return trunk + branch


@torch.no_grad()
def folded(network: RVT) -> RVT:
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for module in list(network.modules()):
        if isinstance(module, ConvUnit):
            module.conv = fuse_conv_bn_eval(module.conv, module.bn)
            module.set_submodule("bn", nn.Identity())
        elif isinstance(module, TransformerBlock):
            for name, last in (("ls1", "self_attn.proj"), ("ls2", "mlp.net.2")):
                gamma = module.get_parameter(f"{name}.gamma")
                module.get_parameter(f"{last}.weight").mul_(gamma[:, None])
                module.get_parameter(f"{last}.bias").mul_(gamma)
                module.set_submodule(name, PlainResidual())
    return network
