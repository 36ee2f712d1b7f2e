"""Expressions on which the torch.compile backend must agree with eager PyTorch.

torch_sweep.py defines the operands. Cases are separated by semicolons or lines.
"""


def _cases(text):
    return [case.strip() for case in text.replace("\n", ";").split(";") if case.strip()]


# Each element is right to a relative error, however small, on every kind of value. The remainders
# avoid a quotient that overflows, for which PyTorch gives NaN only in the vector part of its loop.
FUNCTIONS = _cases("""
    x.abs(); x.acos(); x.acosh(); x.asin(); x.asinh(); x.atan(); x.atanh(); x.ceil(); x.floor()
    x.cos(); x.cosh(); x.sin(); x.sinh(); x.tan(); x.tanh(); x.exp(); x.exp2(); x.expm1(); x.log()
    x.log1p(); x.log2(); x.log10(); x.log2().floor(); x.sqrt(); x.rsqrt(); x.reciprocal(); -x
    x.round(); x.trunc(); x.frac(); x.sign(); x.sgn(); x.sigmoid(); x.deg2rad(); x.rad2deg()
    x.isnan(); x.isinf(); x.isposinf(); x.isneginf(); x.isfinite(); x.nan_to_num(2.0); x + y; x - y
    x * y; x / y; x + 0.1; x - 0.1; 0.1 - x; x * 0.1; x / 0.3; 3 / x; x * 1e-7
    aten.add.Scalar(x, 0.1); aten.mul.Scalar(x, 0.1); aten.div.Scalar(x, 0.3); x.atan2(y); x ** 2
    x ** 3; x ** 0.5; x ** -0.5; x ** -1; x ** 0; x ** 1.7; x ** y; 2 ** x; x.xlogy(y)
    x.where(x != 1e30, 7) % y; x % 0.3; x.where(x != 1e30, 7).fmod(y); x.fmod(-0.3); x // y
    x // 0.1; x.div(y, rounding_mode="floor"); x.div(y, rounding_mode="trunc"); x.maximum(y)
    x.minimum(y); x.clamp(-0.1, 0.7); x.clamp(1, -1); x.clamp(y, y + 1); x.clamp_min(y)
    x.clamp_max(y); x.clamp_min(0.5); x.clamp_max(0.5); x.relu(); F.relu6(x); F.hardtanh(x, -0.3, 2)
    F.leaky_relu(x, 0.2); F.elu(x, 0.7); F.selu(x); F.celu(x, 2.0); F.threshold(x, 0.5, 7.0)
    F.hardshrink(x); F.softshrink(x); F.softplus(x); F.softplus(x, 2, 3); F.logsigmoid(x); F.silu(x)
    F.mish(x); F.glu(x); F.prelu(x, y[0]); F.softsign(x); x == y; x != y; x < y; x <= y; x > y
    x >= y; x == 0.5; x != 1; x < 0.1; x <= 1; x > 0; x >= 0.1; x.logical_and(y); x.logical_or(b)
    x.logical_xor(i); x.logical_not(); x.bool(); x.where(b, y); torch.where(b, x, 0.1)
    x.masked_fill(b, 0.1); x.masked_fill(b, y[0, 0]); x.half().abs(); x.bfloat16().amax(0); x.half()
    x.bfloat16(); x.double(); x + i; x * b
""")
# Terms may cancel, so small results are right only to an absolute error.
FORMULAS = _cases("""
    F.gelu(x); F.gelu(x, approximate="tanh"); F.hardsigmoid(x); F.hardswish(x); x.logaddexp(y)
    x.erf(); x.logit(); x.logit(0.01); x.sinc(); x.softmax(0); x.softmax(1); x.log_softmax(0)
    x.log_softmax(1); aten._safe_softmax(x, 1); x.logsumexp(0); x.logsumexp(1, True)
""")
INTEGERS = _cases("""
    i + j; i - j; i * j; i / j; -i; i.abs(); i.sign(); i + 3; i * 0.5; i.add(j, alpha=3); i.relu()
    i // j; i // -3; i % j; i % -3; i.fmod(j); i.fmod(3); i.div(j, rounding_mode="floor")
    i.div(j, rounding_mode="trunc"); i ** 2; i ** 5; i ** (j % 7 - 3); 2 ** index; index ** 0.5
    i & j; i | j; i ^ j; ~i; i & 5; i | 5; i ^ -5; i << 3; i >> 3; i.clamp(-2, 5); i.maximum(j)
    i.bitwise_left_shift(j); i.bitwise_right_shift(j); i.int() * j.int(); i.int() >> 1; i == j
    i > 0.5; i.float(); i.to(torch.int8); i.bool(); i.isinf(); i.isnan(); index.sqrt(); u + u
    u - 200; u * u; -u; u // 7; u % 7; u / 255; ~u; u > 127; u.sum(); u.cumsum(1)
    (index * 90.5 - 100).to(torch.uint8); (index * 90.5 - 100).to(torch.int8); (index - 1.5).long()
    b + c; b * c; b & c; b | c; b ^ c; ~b; b > c; b <= c; b == c; b.maximum(c); b + 1; b.sum(0)
    b.cumsum(1); i.sum(1); i.prod(0); i.int().sum(); i.int().prod(1); i.cumsum(0); i.amax(1)
    i.argmin(0); index.mean(1, dtype=torch.float32); i.count_nonzero(1); torch.isin(index, rows)
    b.any(); b.all(); b.any(0); b.all(1, True); i.any((0, 1)); i.all((0, 1)); b[:0].any()
    b[:0].any(0); b[:0].all(0); i.scatter_reduce(0, index, j % 9, "mean", include_self=False)
    i.scatter_reduce(0, index, j, "amax", include_self=False); index.t() @ index
""")
MOVEMENTS = _cases("""
    x.t(); img.permute(0, -1, 1, 2); img.transpose(1, 3); x.view(-1, 4); x.t().reshape(-1); x[...]
    x[1:-2:3]; x[-30:, 5:2]; x[-1]; x[None].squeeze(); x.squeeze(0); x[None].squeeze((0, 1))
    x[:1].expand(3, -1, -1); x.detach() * 2; x.flip(0, 1); x.roll(3, 1); x.roll(-50); x.rot90()
    x.repeat(2, 1, 2); x.repeat_interleave(2, 1); x.tril(-1); x.triu(2); x.unfold(1, 3, 2)
    x.diagonal(); x.diagonal(3); img.diagonal(-2, 3, 1); x.diagonal(50); x[0].diag_embed(1)
    torch.cat([x, y], 1); torch.cat([x, i]); torch.cat([x.new_empty(0), x, y], -1)
    torch.stack([x, y], -1); x.split(7, 1); x.split([1, 19], 1); x.chunk(4); seq.unbind(1)
    F.pad(x, (1, -2, 0, 3), value=0.1); F.pad(seq, (2, 3), "reflect")
    F.pad(seq, (2, 3), "circular"); F.pad(img, (2, 1, 0, 3), "reflect")
    F.pad(vol, (1,) * 6, "reflect"); F.pad(seq, (2, -1), "replicate")
    F.pad(img, (2, 1, 0, 3), "replicate"); F.pad(vol, (1,) * 6, "replicate")
    F.pixel_shuffle(img, 2); F.pixel_unshuffle(img[..., :6], 2); F.channel_shuffle(img, 2)
    F.unfold(img, (2, 3), (2, 1), (1, 0), (1, 2)); x[rows]; x[rows - 4, rows]
    img[:, rows, :, rows[:, None]]; x.index_select(1, rows); F.embedding(index, x, padding_idx=1)
    x.gather(0, index[:5, :7]); x[0, 0].gather(0, rows[0] * 0); x.scatter(1, index[:3, :1], y)
    x.scatter(0, index, 0.1); x.index_fill(1, rows, 0.5); x.index_copy(0, rows[:1], y[:1])
    x.index_put((rows,), y[0]); x.index_put((b,), y[0, 0]); x.masked_scatter(b, y)
    x.select_scatter(y[:, 0], -1, -2); x.slice_scatter(y[:, :3], 1, -7, -1, 2)
    x.clone().copy_(y[0]); x.clone().copy_(i[:, :1]); x.clone().fill_(0.1); x.clone().fill_(y[0, 0])
    x.scatter_reduce(0, index, y, "amax"); x.scatter_reduce(0, index, y, "amax", include_self=False)
    x.scatter_reduce(1, index, y, "amin", include_self=False); x.max(); x.min(); x.max(0)
    x.min(1, True); x.amax(); x.amax(1); x.amin((0, 1), True); x.aminmax(dim=0); x.argmax()
    x.argmax(1); x.argmin(0, True); x.sort(0).values; x.sort(1, True).values
    x.argsort(stable=True, dim=0); x.sort(stable=True, dim=1, descending=True); x.topk(3).values
    x.topk(2, 0, False).values; F.max_pool1d(seq, 2); F.max_pool2d(img, 3, 2, 1)
    F.max_pool2d(img, 2, 3, 1, 1, True); F.max_pool2d(img[0], (2, 3), 1, 0, 2)
    F.max_pool3d(vol, 2, ceil_mode=True); F.adaptive_max_pool2d(img, (3, 1))
    F.interpolate(img, scale_factor=2); F.interpolate(img, (13, 5))
    F.interpolate(img, scale_factor=1.7); F.interpolate(seq, 23)
    F.interpolate(img, (9, 4), mode="nearest-exact"); F.interpolate(vol, scale_factor=1.5)
""")
CONSTANTS = _cases("""
    torch.arange(5); torch.arange(2, 9, dtype=x.dtype); torch.arange(9, -4, -3, dtype=torch.int8)
    torch.arange(0, 1, 0.1, dtype=x.dtype); torch.arange(1, 1.3, 0.1); torch.arange(2.5)
    torch.arange(2**24, 2**24 + 3, dtype=torch.float64); torch.linspace(0.5, 2, 7); torch.eye(3, 4)
    torch.zeros(2, 3); torch.ones(2, dtype=torch.bool); torch.full((2,), 0.1, dtype=x.dtype)
    torch.full((), 2**40 + 1); torch.full((2,), True); torch.tensor([0.1, 2])
    torch.empty(2).zero_(); torch.scalar_tensor(0.1, dtype=x.dtype); torch.zeros_like(x)
    torch.ones_like(i); torch.full_like(x, 0.1); torch.full_like(i, 2.7)
    torch.empty_like(x).fill_(1); x.new_zeros(3); torch.eye(3); x.new_ones(2, 1)
    x.new_full((2,), 0.1); torch.cond(b[0, 0], lambda t: t.log1p(), lambda t: t.exp(), (x,))
""")
# Sums may be taken in another order, so they get NaN and infinities but no huge values.
SUMS = _cases("""
    x.add(y, alpha=0.3); x.sub(y, alpha=0.3); x.addcmul(y, y, value=0.5); x.addcdiv(y, y, value=2)
    x.lerp(y, 0.25); x.lerp(y, y); x.round(decimals=1); x.sum(); x.sum(0); x.sum((0, 1), True)
    x.sum(1, dtype=torch.float64); x.mean(); x.mean(1); x.mean(None, True); x[:0].sum(0)
    x.nansum(1); x[:0].mean(0); x[0].prod(); x.prod(0); x.cumsum(1); x.trace(); x.var(); x.std(1)
    x.var(0, correction=0.5); x[:2].var(0, correction=3); x.norm(); x.norm(1, 0); x.norm(3, 1, True)
    x.norm(torch.inf, 1); x.norm(0, 1); F.normalize(x); x @ y.t(); x @ y[0]; x[0] @ y[0]
    seq @ seq.mT; torch.einsum("ij,kj->ik", x, y); F.linear(x, y, y[:, 0])
    x.addmm(x[:, :3], y[:3], beta=0.1, alpha=0.3); x.addmm(w[:18, :3], w[:3], beta=0)
    x[:4, :4].baddbmm(seq, seq.mT, beta=0, alpha=0.1); x[:4, :4].addbmm(seq, seq.mT, beta=2)
    x[:, 0].addmv(w[:18], w[0], beta=0); x.addr(y[:, 0], y[0], alpha=0.1)
    x[:, :3].cross(y[:, :3], 1); x.scatter_add(0, index[:9], y)
    x.scatter_reduce(0, index, y, "mean", include_self=False); x.scatter_reduce(1, index, y, "mean")
    x.scatter_reduce(0, index, y, "prod", include_self=False); x.index_add(0, rows, y[:5], alpha=2)
    x.index_put((rows,), y[0], True); F.mse_loss(x, y); F.l1_loss(x, y, reduction="sum")
    F.huber_loss(x, y, "none", 0.5); F.smooth_l1_loss(x, y, reduction="none", beta=0.5)
    F.cross_entropy(x, index[:, 0], ignore_index=1)
    F.cross_entropy(x, index[:, 0], w[0].abs(), label_smoothing=0.25)
    F.nll_loss(img, index[:12, :7].reshape(2, 6, 7), reduction="none")
    F.binary_cross_entropy(w.sigmoid(), (w > 1).to(w.dtype))
    F.binary_cross_entropy_with_logits(x, b.to(x.dtype), reduction="none")
""")
LAYERS = _cases("""
    F.conv1d(seq, w[:6, :6].reshape(6, 2, 3), w[0, :6], 2, 1, 1, 2)
    F.conv2d(img, w[:3, :16].reshape(3, 4, 2, 2), None, (2, 1), (0, 1), (1, 2))
    F.conv3d(vol, w[:2, :16].reshape(2, 2, 2, 2, 2)); F.avg_pool1d(seq, 3, 2, 1)
    F.avg_pool2d(img, 2, divisor_override=1); F.avg_pool2d(img[0], [3])
    F.avg_pool2d(img, 3, 2, 1, True); F.avg_pool2d(img, 2, 3, 1, True, False)
    F.avg_pool2d(img, 3, 2, 1, False, False, 5); F.avg_pool3d(vol, 2, 1, 1, divisor_override=3)
    F.adaptive_avg_pool2d(img, 1); F.adaptive_avg_pool2d(img, (3, 7)); F.adaptive_avg_pool2d(img, 4)
    F.layer_norm(x, [20]); F.layer_norm(x, [20], w[0], w[1], 0.5); F.rms_norm(x, [20], w[0])
    F.group_norm(img, 2, w[0, :4], w[1, :4]); F.instance_norm(img); torch._weight_norm(w, w[:, :1])
    F.batch_norm(img, w[0, :4], w[1, :4].abs() + 0.5, w[2, :4], w[3, :4])
    F.fold(x[None, :8, :6], (3, 4), 2)
    F.affine_grid(w[:4, :3].reshape(2, 2, 3), [2, 1, 3, 4], False); attention(q, k, k)
    attention(q, k, k, is_causal=True); attention(q, k, k, scale=-0.3)
    attention(q, k, k, attn_mask=b[:5, :6] & c[:5, :1]); attention(q, k, k, attn_mask=x[:5, :6])
    attention(q, k[:, :2], k[:, 2:], enable_gqa=True); attention(q[0], k[0], k[0], b[:5, :1])
""")
# A NaN or an infinity spreads further in these, or less far, as it does among PyTorch's own kernels.
FINITE = _cases("""
    torch.var_mean(x, 1); torch.std_mean(x, 0)
    F.conv_transpose2d(img, w[:4, :12].reshape(4, 2, 2, 3), w[0, :4], 2, 1, 1, 2)
    F.interpolate(img, (9, 4), mode="bilinear")
    F.interpolate(img, scale_factor=1.7, mode="bilinear")
    F.interpolate(img, scale_factor=1.7, mode="bilinear", align_corners=True)
    F.interpolate(seq, scale_factor=0.6, mode="linear")
    F.interpolate(img, scale_factor=1.3, mode="bicubic")
    F.interpolate(img, (4, 3), mode="bilinear", antialias=True)
    F.interpolate(img, (4, 9), mode="bicubic", antialias=True)
    F.grid_sample(img, grid, align_corners=False)
    F.grid_sample(img, grid, "nearest", "border", True)
    F.grid_sample(img, grid, "bilinear", "reflection", True)
    F.grid_sample(img, grid, "bicubic", "reflection", False)
    F.grid_sample(img, grid, "bicubic", "border", False)
""")
# With dynamic shapes, in which n is an extent.
EXTENTS = _cases("""
    x + (n + 1) * n; x + (3 - n) // 4; x + (3 - n) % 4; x + -n; x * n ** -0.5; x * (1 / n)
    x / math.sqrt(n); x * (n * 0.3); x[: int(n * 0.5)]; x[: math.floor(n / 4)]
    x[: math.ceil(n / 4)]; x[: max(n - 15, 2)]; x[: min(n, 19)]; x + torch.sym_sum([n, n, 1])
    x.new_full((n,), n); torch.arange(n); x.view(n, 2, -1).squeeze(1); x.diagonal(1); x.var(0)
    x + n ** 2; F.max_pool2d(img, 2).flatten(2); F.interpolate(img, scale_factor=2.0)
    attention(q, k, k, is_causal=True)
""")

# What must be left to PyTorch, and a part of the remark that says why.
DECLINED = {
    "x.erfc()": "not been checked",
    "x.logcumsumexp(1)": "not been checked",
    "x.signbit()": "not been checked",
    "x.view(torch.int32) + 1": "not been checked",
    "F.batch_norm(img, w[0, :4] * 1, w[1, :4].abs(), training=True)": "not been checked",
    "torch.cond(b[0, 0], lambda t: t.erfc(), lambda t: t.exp(), (x,))": "not been checked",
    "F.max_pool2d(img, 2, return_indices=True)": "only its first result",
    "F.avg_pool2d(img, 2, ceil_mode=True, divisor_override=3)": "divisor_override",
    "aten.elu(x, 1, 1, 2)": "input_scale",
    "x.argmax(keepdim=True)": "keepdim",
    "index ** x": "another type",
    "u >> 1": "uint8",
    "u < 300": "value of 'other'",
    "x * -0.0": "value of 'other'",
    "x.half() < 0.1": "value of 'other'",
    "x.half() / 1e5": "value of 'other'",
    "F.leaky_relu(x.double())": "value of 'negative_slope'",
    "x.double().log2()": "precision of float32",
    "x.addmm(x[:, :3], y[:3], alpha=0)": "alpha is 0",
    "torch.arange(0.5, 4, dtype=torch.int32)": "fractional bounds",
    "F.interpolate(img, scale_factor=0.6, mode='bilinear', antialias=True)": "not whole",
}
