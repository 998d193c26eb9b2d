import torch
from torch_tables import agree, both_raise, table

import tensorscript as ts


@table("""
    t.shape, t.size(1), t.size()[1:], t.dim(), t.numel(), t.shape.numel(), len(x), t.dtype, t.device
    x.is_floating_point(), x.is_cuda, half.element_size(), torch.is_tensor(x), x.type()
    x.long(), i.to(torch.float64), x.to(i), x.type_as(half), i.bool(), x.to("cpu", torch.int32)
    x.type(torch.LongTensor), x.type("torch.DoubleTensor"), x.cpu().detach().numpy(), x.data
    m.tolist(), mask.tolist(), point.item(), int(point), float(point), bool(point)
    x.item()
    bool(mask)
    torch.zeros(n, 2), torch.ones((n,), dtype=torch.bool), torch.full([n], k), torch.eye(n, 3)
    torch.zeros(k)
    x.new_zeros(n, 2), i.new_full((2,), r), torch.ones_like(i, dtype=float), torch.full_like(x, n)
    torch.arange(n), torch.arange(k, 9, 2), torch.arange(5, k, -2), torch.arange(0, n, 0.3)
    torch.arange(k, dtype=torch.float32), torch.arange(j.sum()), torch.arange(start=1, end=4)
    torch.linspace(k, r, n), torch.logspace(0, 1, n), torch.hann_window(n)
    torch.hamming_window(n, flag)
    torch.tensor([[n, 1], [2, k]]), torch.tensor([r, n]), torch.tensor(flag), torch.tensor([])
    torch.tensor(ints), torch.tensor(ints, dtype=torch.long), torch.tensor([point, point])
    torch.tensor(array), torch.as_tensor(array).add_(1), torch.from_numpy(array), x.new_tensor(ints)
    torch.LongTensor(ints), torch.Tensor([r, n]), torch.FloatTensor(n, 2).shape, x.new(2, n).shape
    t.view(-1), t.reshape(-1, 4), t.view(2, t.size(1), 2, 2), t.flatten(1), t.unflatten(2, (2, -1))
    t.reshape(k, 8)
    t.permute(2, 0, 1), t.transpose(0, -1), m.T, t.mT, m.t(), t.movedim(0, 2), t.unsqueeze(1)
    x.squeeze(), t.squeeze(1), m[:, :1].squeeze(), t.squeeze(0)
    mask.nonzero().squeeze().sum()
    x.expand(n, -1), v.expand_as(m), torch.broadcast_tensors(m, v), torch.atleast_2d(x)
    x.expand(3)
    t.narrow(1, k, n)
    t.select(1, k)
    x.unfold(0, 3, 2)
    sq.diagonal(k), m.diag(), x.diag(k), m.diag_embed(), m.triu(k), t.tril(), sq.trace()
    x.split(2), t.split([1, 3], -1), t.chunk(3, 1), t.chunk(2, -1), m.unbind(), x.tensor_split(3)
    torch.split(x, ints)
    x.tensor_split(ints), torch.hsplit(t.mT, 2), torch.cat([x, x]).chunk(2)
    torch.cat([x, i, z]), torch.cat((m, m), dim=1), torch.cat([torch.tensor([]), m])
    torch.stack([x, y], 1)
    torch.stack([x[:2], z])
    torch.stack(rows, 1), torch.vstack(rows), torch.hstack(rows)
    torch.cat(ragged)
    torch.stack(ragged)
    torch.nn.utils.rnn.pad_sequence(ragged, batch_first=True, padding_value=r)
    torch.meshgrid(x, z, indexing="xy"), torch.cartesian_prod(x, z), torch.block_diag(m, v)
    t.flip(0, 1), x.roll(k), t.roll((1, k), (2, 1)), m.rot90(k), t.diff(dim=1), mask.diff()
    m.repeat(n, 2), x.tile((2, n)), m.repeat_interleave(n, 0), x.repeat_interleave(j)
    F.pad(t, (n, 1, 0, 2), value=r), F.pad(t, (k, k))
    F.pad(t, (1, n), mode="reflect"), F.pad(t, (n, 2), mode="replicate")
    F.pad(t, (2, 1), "circular")
    F.pixel_shuffle(image, 2), F.pixel_unshuffle(image.sum(0)[:, :4, :4], 2)
    F.unfold(image, 3, padding=1, stride=2), F.fold(F.unfold(image, 2), image.shape[2:], 2)
    torch.tensor([x[:1], y[:1], r]), torch.tensor([w[:1] for w in rows]), m[:, [j[:1], j[:1]]]
    torch.arange(-2, r, dtype=torch.long), torch.arange(-2, r, 2.0, dtype=torch.int)
    torch.nn.utils.rnn.pad_sequence([i, z])
    m.T.to(memory_format=torch.contiguous_format).zero_(); m
    torch.randint(2**62, (64,)).remainder(2).any(), half.new(4000).uniform_(1, 2).max() < 2
    i.random_(1), j.random_(n, n + 1), torch.randint(n, n + 1, (n, 2))
""")
def test_result(snippet):
    agree(snippet)


@table("""
    m[j], m[:, j], m[mask], m[m > 0], t[..., None, ::2], m[:, [0, 2]], t[1, n:, -1], m[:, ints]
    m[k], m[j]
    m.gather(1, grid), m.gather(1, grid[:1, :2]), m.index_select(1, j), v.take(grid)
    m.gather(0, grid)
    m.take_along_dim(m.argsort(1), 1), m.masked_select(m > 0), grid.nonzero(), torch.where(grid)
    m.scatter(1, grid[:, :1], r), m.scatter_add(1, grid, m), m.scatter(1, m.argsort(1), m)
    m.scatter_reduce(1, grid, m, "mean"), m.scatter_reduce(1, grid, m, "amin", include_self=False)
    a.index_add(0, j, m, alpha=r), m.index_fill(1, j, r), a.index_reduce(0, j, m, "prod")
    v.index_put_((j,), x, accumulate=True), m.masked_scatter(m > 0, m.flip(0)), a.fill_diagonal_(r)
    m[mask] = v; m[:, 0] = i; m[m > 1] = r; m[:1, 1:] += 1; v[j] = n; m
    F.one_hot(j, 3), F.embedding(grid, a), torch.unravel_index(j, (2, 2))
    F.one_hot(j)
    F.embedding(i, a)
    m.select_scatter(x, 1, 0), m.slice_scatter(m[:, :1], 1, 2)
    a[[np.int64(n % 3), np.int64(0)]], a[[0, True]], a[list(j.numpy())]
    x[mask.byte().numpy()]
""")
def test_indexing(snippet):
    agree(snippet)


@table("""
    x.view(3, -1)
    torch.cat([])
    torch.stack([])
    torch.cat([x, m])
    m.permute(0, 0)
    x.unsqueeze(3)
    t.t()
    len(point)
    int(x)
    x[::-1]
    m[x]
    m.gather(1, j)
    m.gather(1, grid - 1)
    m[j] = grid; m
    x[0] = [1.0]; x
    torch.arange(0, 1, 0)
    torch.tensor([v, v])
""")
def test_error(snippet):
    both_raise(snippet)


def _sorted_rows(x):
    return x.sort(1), x.topk(0, 0), (x.sum(1)[None] + 1).expand(0, 3).clone()


def test_onnx_sorts_and_expands_an_empty_axis():
    report = ts.verify(_sorted_rows, [(torch.ones(3, 0),)], ["onnx"])
    assert report.ok, str(report)


@table("""
    m.index_select(1, j * k)
    m.T.index_select(0, j * k)
    m.index_add(1, j * k, m.new_ones(len(m), len(j)))
    m.index_add(1, j * k, m.new_ones(len(m), len(j)), alpha=2)
    m.take_along_dim(grid * k, 1), m.take_along_dim(grid + n, 0)
    F.max_pool1d(t.mT, 2, padding=1)
    F.max_pool1d(t, 2, return_indices=True)
    F.avg_pool1d(t.mT, 2, padding=1)
    F.conv1d(t.mT, t.new_ones(1, 4, 2), padding=1)
    F.interpolate(t, size=3)
    F.unfold(t.transpose(0, 1), 1)
""")
def test_an_index_out_of_range_or_an_empty_axis_does_what_pytorch_does(snippet):
    agree(snippet)
