import copy

import pytest
import torch
from torch import nn

from lightning_modules import networks
from lightning_modules.networks import plain, resnets
from lightning_modules.networks.ghost_norm import is_mergeable, merged, view_by_view


@pytest.mark.parametrize("create", [resnets.preact_resnet18, resnets.resnet18])
@torch.no_grad()
def test_a_merged_pass_equals_separate_ones(create):
    torch.manual_seed(0)
    network = networks.Classifier(create(3, 5), [0.4], [0.3]).double()
    for part in network.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.weight.normal_(), part.bias.normal_()
    twin = copy.deepcopy(network)
    views = torch.rand(4, 3, 3, 16, 16) * torch.tensor([50, 100, 150, 250]).view(4, 1, 1, 1, 1)
    assert all(map(is_mergeable, network.modules()))
    torch.testing.assert_close(merged(network, views), torch.stack([twin(v) for v in views]))
    torch.testing.assert_close(network.state_dict(), twin.state_dict())


@pytest.mark.parametrize("extra", [nn.Dropout(), nn.BatchNorm1d(2), nn.Identity()])
def test_only_known_layers_are_merged(extra):
    def backend(graph, inputs):
        passes.append(sum(node.target is torch.conv2d for node in graph.graph.nodes))
        return graph.forward

    passes, network = [], nn.Sequential(plain.small_cnn(1, 2), extra)
    torch.compiler.reset()
    compiled = torch.compile(view_by_view, backend=backend, fullgraph=True)
    compiled(network, list(torch.rand(2, 3, 1, 8, 8)))
    assert passes == [4 if isinstance(extra, nn.Identity) else 8]
