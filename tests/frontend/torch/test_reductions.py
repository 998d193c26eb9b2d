from torch_tables import agree, both_raise, table


@table("""
    grid.int().sum_to_size(1, 3), grid.int().sum_to_size(grid.shape)
    t.sum_to_size(1, 4), m.sum_to_size(n), torch.unbind_copy(m), torch.split_copy(x, 3)
    torch.native_batch_norm(image[:, :3], v, None, a[0], a[1], True, 0.1, 1e-5) if len(image) else 0
    torch.segment_reduce(m, "max", lengths=torch.tensor([1, 0, len(m) - 1]))
    torch.segment_reduce(wave, "mean", offsets=torch.tensor([2, 5, 5, 9]))
    t.sum(), t.sum(1), t.sum((0, 2), keepdim=True), mask.sum(), small.sum(), half.sum()
    point.sum(0)
    t.sum(axis=-1, keepdims=flag), t.sum(dtype=torch.float64), t.prod(1), j.prod(), special.nansum()
    t.mean(), t.mean([1]), half.mean(), i.mean(dtype=torch.float32), special.nanmean()
    t.sum(k)
    t.transpose(0, k).softmax(k)
    mask.any(), mask.all(), grid.any(0), byte.all(), m.all(dim=(0, 1)), grid.count_nonzero(1)
    special.max(), i.min(), half.max()
    t.max(1), t.min(dim=-1, keepdim=True), torch.max(x, y), special.max(0).indices, point.max(0)
    t.amax((1, 2)), t.amin(1, keepdim=True), torch.aminmax(m, dim=0)
    t.argmax(), t.argmin(1), t.argmax(keepdim=True), special.argmin()
    t.cumsum(1), mask.cumsum(0), x.cumprod(0), special.cummax(0), grid.cummin(0), t.logcumsumexp(1)
    t.logsumexp(1), special.logsumexp(0), t.logsumexp((0, -1), True), i.logsumexp(0)
    t.var(), t.std(1), t.var(1, False), t.var(unbiased=False), t.std((0, 1), correction=n)
    torch.var_mean(m, 0), torch.std_mean(t, -1, keepdim=True), half.std(), t.var(False)
    t.norm(r, -1), x.norm(n), torch.cdist(m, a, abs(r))
    t.norm(), t.norm(1, dim=1), torch.norm(t, p=3, dim=-1, keepdim=True), t.norm(0)
    torch.dist(x, y)
    torch.linalg.vector_norm(t, math.inf, 1), torch.linalg.norm(m, 1), torch.linalg.norm(x, ord=-1)
    x.sort(), t.sort(1, descending=flag), j.sort(stable=True), special.sort()[0], t.argsort(0)
    t.topk(n, 1), x.topk(n, largest=False), torch.topk(m, k=2).values
    x.kthvalue(n), t.kthvalue(2, keepdim=True)
    t.median(1), special.median(0).values, special.nanmedian(0).values, grid.mode(0).values
    x.median(), special.nanmedian()
    t.quantile(0.3), t.quantile(torch.tensor([0.1, 0.9]), 1, True), special.nanquantile(0.5)
    x.quantile(r, interpolation="nearest"), x.quantile(r, interpolation="midpoint")
    i.unique(), torch.unique(grid, return_inverse=True, return_counts=True)
    grid.unique(dim=0, return_counts=True), j.unique_consecutive(return_counts=flag)
    torch.searchsorted(x.sort()[0], m), torch.bucketize(x, v.sort()[0], right=True)
    torch.isin(i, j)
    j.bincount(), torch.bincount(v.long().abs(), v, minlength=n), x.histc(4), x.histc(3, -1, 1)
    torch.cumsum(x * 3, 0, out=i), torch.full((3,), r / 5, out=v.double()) == r / 5
""")
def test_result(snippet):
    agree(snippet)


@table("""
    i.mean()
    i.std()
    i.norm()
    x.sum(1)
    m.sum((0, 0))
    mask.argmax()
    x.topk(9)
    i.bincount()
""")
def test_error(snippet):
    both_raise(snippet)


@table("""
    mask.median()
    mask.kthvalue(1)
    torch.isin(x, mask)
    F.max_pool1d(grid[None], 2)
""")
def test_a_dtype_that_pytorch_lacks_raises(snippet):
    both_raise(snippet)
