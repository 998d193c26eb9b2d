"""Scores a data set on Dask's workers with a compiled model. It needs `dask[distributed]`."""

import numpy as np
from dask.distributed import Client, LocalCluster

import tensorscript as ts

CENTRES = np.random.default_rng(0).normal(size=(32, 8))


def nearest(rows):
    """Each row's distance from the closest centre."""
    scores = np.empty(len(rows))
    for i, row in enumerate(rows):
        scores[i] = np.sqrt(((CENTRES - row) ** 2).sum(axis=1).min())
    return scores


def local_cluster():
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def call(model, rows):
    return model(rows)


def score(client, model, data, pieces=16):
    # Scattering sends the model once, and not with every task.
    [held] = client.scatter([model], broadcast=True)
    futures = [client.submit(call, held, rows) for rows in np.array_split(data, pieces)]
    return np.concatenate(client.gather(futures))


def main():
    data = np.random.default_rng(1).normal(size=(100_000, 8))
    model = ts.compile(nearest, [(data[:10],), (data[:20],)])
    with local_cluster() as cluster, Client(cluster) as client:
        scores = score(client, model, data)
    print(f"scored {len(scores):,} rows; the most unusual is row {scores.argmax()}")


if __name__ == "__main__":
    main()
