"""Uses of other libraries than `transformers`, each tiny and with random weights.

Each imports its library when it is made, so that the others run without it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Use:
    """A program over a library, and what makes its arguments from a batch and a length."""

    field: str
    package: str
    make: Callable[[], Callable[..., Any]]
    arguments: Callable[[int, int], Arguments]

    def is_installed(self) -> bool:
        return find_spec(self.package) is not None

    def program(self) -> Callable[..., Any]:
        torch.manual_seed(0)
        return self.make()


LIBRARIES: dict[str, Use] = {}


def use(field: str, package: str, arguments: Callable[[int, int], Arguments]):
    def register(make):
        LIBRARIES[make.__name__.replace("_", "-")] = Use(field, package, make, arguments)
        return make

    return register


def images(batch: int, length: int) -> Arguments:
    return (torch.rand(batch, 3, 16 + 8 * (batch % 3), 16 + 8 * (length // 6)),)


def vectors(*widths: int) -> Callable[[int, int], Arguments]:
    return lambda batch, length: tuple(torch.randn(batch * length, width) for width in widths)


def trajectories(batch: int, length: int) -> Arguments:
    return torch.randn(batch, 3), torch.linspace(0, 1, length + 1)


def graphs(batch: int, length: int) -> Arguments:
    from torch_geometric.data import Data

    nodes = batch * length
    edges = torch.randint(nodes, (2, 2 * nodes))
    return (Data(x=torch.randn(nodes, 3), edge_index=edges, batch=torch.arange(nodes) // length),)


def tokens(batch: int, length: int) -> Arguments:
    return (torch.randint(20, (batch, length)),)


def predictions(batch: int, length: int) -> Arguments:
    count = 4 + batch * length
    return torch.randn(count, 4), torch.arange(count) % 4


@use("vision", "kornia", images)
def kornia_blur():
    from kornia import filters

    return lambda x: (filters.gaussian_blur2d(x, (5, 5), (1.5, 1.5)), filters.box_blur(x, (3, 3)))


@use("vision", "kornia", images)
def kornia_warp():
    from kornia.geometry import transform

    def warp(x):
        matrices = torch.eye(3) + 0.01 * x[:, 0, :3, :3]
        return (
            transform.warp_perspective(x, matrices, x.shape[2:]),
            transform.warp_affine(x, matrices[:, :2], (8, 8)),
        )

    return warp


@use("science", "e3nn", vectors(8, 4))
def e3nn_tensor_product():
    from e3nn import o3

    return o3.FullyConnectedTensorProduct("2x0e+2x1o", "1x0e+1x1o", "2x0e+2x1o")


@use("vision", "timm", images)
def timm_vit():
    from timm.models import VisionTransformer

    sizes = {"img_size": 16, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
    return VisionTransformer(**sizes, num_classes=3, dynamic_img_size=True).eval()


def _solver(method: str) -> Callable[..., Any]:
    from torchdiffeq import odeint

    layer = nn.Linear(3, 3)
    return lambda start, times: odeint(lambda _, y: layer(y).tanh(), start, times, method=method)


@use("science", "torchdiffeq", trajectories)
def torchdiffeq_dopri5():
    return _solver("dopri5")


@use("science", "torchdiffeq", trajectories)
def torchdiffeq_rk4():
    return _solver("rk4")


@use("graphs", "torch_geometric", graphs)
def pyg_data():
    from torch_geometric.nn import GATConv, GCNConv, global_mean_pool

    first, second = GCNConv(3, 4), GATConv(4, 4).eval()

    def classify(data):
        x = second(first(data.x, data.edge_index).relu(), data.edge_index)
        return global_mean_pool(x, data.batch) * data.num_nodes

    return classify


@use("vision", "torchvision", images)
def torchvision_faster_rcnn():
    from torchvision.models.detection import FasterRCNN, faster_rcnn, rpn
    from torchvision.ops import MultiScaleRoIAlign

    backbone = nn.Conv2d(3, 4, 4, 4)
    backbone.out_channels = 4
    model = FasterRCNN(
        backbone,
        min_size=32,
        max_size=48,
        rpn_anchor_generator=rpn.AnchorGenerator(((8, 16),), ((1.0,),)),
        rpn_post_nms_top_n_test=8,
        box_roi_pool=MultiScaleRoIAlign(["0"], 2, 2),
        box_head=faster_rcnn.TwoMLPHead(16, 8),
        box_predictor=faster_rcnn.FastRCNNPredictor(8, 3),
    ).eval()
    return lambda x: tuple(model([x[0]])[0].values())


@use("diffusion", "diffusers", images)
def diffusers_sampling():
    from diffusers import DDIMScheduler, UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    model = UNet2DModel(block_out_channels=(8,), layers_per_block=1, norm_num_groups=2, **blocks)
    scheduler = DDIMScheduler()
    scheduler.set_timesteps(3)
    model.eval()

    def sample(x):
        for step in scheduler.timesteps:
            x = scheduler.step(model(x, step).sample, step, x).prev_sample
        return x

    return sample


@use("vision", "monai", images)
def monai_sliding_window():
    from monai.inferers import sliding_window_inference
    from monai.networks.nets import UNet

    model = UNet(2, 3, 2, (4, 8), (2,), num_res_units=1).eval()
    return lambda x: sliding_window_inference(x, (16, 16), 2, model)


@use("text", "x_transformers", tokens)
def x_transformers_decoder():
    from x_transformers import Decoder, TransformerWrapper

    layers = Decoder(dim=16, depth=1, heads=2, rotary_pos_emb=True)
    return TransformerWrapper(num_tokens=20, max_seq_len=16, attn_layers=layers).eval()


@use("metrics", "torchmetrics", predictions)
def torchmetrics_classification():
    from torchmetrics import functional

    return lambda scores, labels: (
        functional.f1_score(scores, labels, task="multiclass", num_classes=4, average="macro"),
        functional.auroc(scores[:, 0].sigmoid(), labels % 2, task="binary"),
    )


@use("statistics", "zuko", vectors(3, 2))
def zuko_flow():
    from zuko.flows import NSF

    flow = NSF(3, 2, transforms=2, hidden_features=[8])
    return lambda x, context: flow(context).log_prob(x)
