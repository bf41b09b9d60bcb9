"""DivideMix's step written out slowly, row by row, from its description. It shares no code."""

import torch


def sharpen(p, temperature=0.5):
    return torch.stack([row ** (1 / temperature) / (row ** (1 / temperature)).sum() for row in p])


def step(f, g, x1, x2, y, w, u1, u2, share, box, permutation, lambda_u, labelled_only):
    """`box` is None for Mixup with the weight `share`, or (top, bottom, left, right) for CutMix."""
    f.train()
    g.eval()
    with torch.no_grad():
        fu1, fu2 = f(u1).softmax(1), f(u2).softmax(1)
        gu1, gu2 = g(u1).softmax(1), g(u2).softmax(1)
        q = sharpen((fu1 + fu2 + gu1 + gu2) / 4)
        fx1, fx2 = f(x1).softmax(1), f(x2).softmax(1)
        classes = fx1.shape[1]
        onehot = torch.eye(classes)[y]
        t = sharpen([w[i] * onehot[i] + (1 - w[i]) * (fx1[i] + fx2[i]) / 2 for i in range(len(y))])

    z, v = torch.cat([x1, x2, u1, u2]).float(), torch.cat([t, t, q, q])
    if box is None:
        mixed = share * z + (1 - share) * z[permutation]
    else:
        top, bottom, left, right = box
        mixed = z.clone()
        mixed[..., top:bottom, left:right] = z[permutation][..., top:bottom, left:right]
        share = 1 - (bottom - top) * (right - left) / (z.shape[2] * z.shape[3])
    v = share * v + (1 - share) * v[permutation]

    n = 2 * len(y)
    p = f(mixed[:n] if labelled_only else mixed).softmax(1)
    lx = sum(-(v[i] * p[i].log()).sum() for i in range(n)) / n
    lu = torch.tensor(0.0)
    if not labelled_only:
        lu = sum(((p[i] - v[i]) ** 2).sum() for i in range(n, len(p))) / ((len(p) - n) * classes)
    lr = sum(1 / classes * torch.log(1 / classes / p[:, c].mean()) for c in range(classes))
    return {"loss": lx + lambda_u * lu + lr, "loss_x": lx, "loss_u": lu, "loss_prior": lr}
