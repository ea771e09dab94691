"""These are the cases that `--headline` runs, and the rows of the README's table."""

README_ROWS = {
    "20 k-means iterations, k = 256": {
        "MiniLM": "lloyd/minilm-30522x384-k256",
        "GPT-2": "lloyd/gpt2-50257x768-k256",
        "Fashion": "lloyd/fashion-70kx784-k256",
    },
    "20 k-means iterations, k = 1,024": {
        "MiniLM": "lloyd/minilm-30522x384-k1024",
        "GPT-2": "lloyd/gpt2-50257x768-k1024",
        "Fashion": "lloyd/fashion-70kx784-k1024",
    },
    "Default k-means, k = 256": {
        "MiniLM": "default/minilm-30522x384-k256",
        "GPT-2": "default/gpt2-50257x768-k256",
        "Fashion": "default/fashion-70kx784-k256",
    },
    "Exact 10-NN of 2,000 queries, with the build": {
        "MiniLM": "knn/euclidean-minilm-28522x384-q2k",
        "GPT-2": "knn/euclidean-gpt2-48257x768-q2k",
        "Fashion": "knn/euclidean-fashion-68kx784-q2k",
    },
    "Exact 10-NN graph of 20,000 rows": {
        "MiniLM": "graph/minilm-20kx384",
        "GPT-2": "graph/gpt2-20kx768",
        "Fashion": "graph/fashion-20kx784",
    },
    "PCA, 50 components": {
        "MiniLM": "pca/minilm-30522x384-50",
        "GPT-2": "pca/gpt2-50257x768-50",
        "Fashion": "pca/fashion-70kx784-50",
    },
    "Default k-means": {"the twelve Fränti sets": "default/franti-12-sets-10-seeds"},
    "20 k-means iterations": {"1M x 4": "lloyd/blobs-1Mx4-k64", "400k x 19": "lloyd/blobs-400kx19-k48"},
    "Sweep of k, with exact silhouettes": {
        "2k x 32": "sweep/exact-2kx32-k2..30",
        "20k x 32": "sweep/exact-20kx32-k2..30",
    },
    "10 EM iterations": {
        "full, 200k x 8": "em/full-mixture-200kx8-k16",
        "diagonal, 100k x 64": "em/diag-mixture-100kx64-k64",
    },
    **{
        method: {
            name: f"{method.lower()}/{case}"
            for name, case in [
                ("500k x 2", "mixture-500kx2"),
                ("50k x 32", "mixture-50kx32"),
                ("MiniLM", "minilm-20kx384"),
            ]
        }
        for method in ("DBSCAN", "HDBSCAN")
    },
    "Sparse TF-IDF of 63,000 texts": {
        "20 k-means iterations": "sparse/lloyd-debian-k100",
        "default k-means": "sparse/default-debian-k100",
        "10-NN graph": "sparse/graph-debian",
        "SVD": "sparse-svd/TruncatedSVD-debian-100",
    },
    "k-medoids; Ward; DIANA": {
        "10k x 32": "medoids/10kx32-k20",
        "10k x 40": "linkage/ward-blobs-10kx40",
        "2k x 8": "diana/2kx8",
    },
}
"""Each kind of work maps the names of its data to its cases."""

NAMES = {
    *(name for row in README_ROWS.values() for name in row.values()),
    "lloyd/sift-5kx128-k256",
    "lloyd/patches-500kx16-k32",
    "lloyd/letter-20kx16-k32",
    "lloyd/mixture-1Mx3-k64",
    "lloyd/mixture-500kx16-k32",
    "default/sift-5kx128-k256",
    "small/mixture-150x4-k3",
    "knn/euclidean-sift-3kx128-q2k",
    "knn/euclidean-blobs-100kx40-q2k",
    "knn/euclidean-mixture-1Mx3-q200k",
    "knn-single/euclidean-minilm-30kx384-q1",
    "knn-single/euclidean-mixture-1Mx3-q1",
    "graph/sift-5kx128",
    "pca/sift-5kx128-50",
    "pca/blobs-500kx110",
    "sweep/estimated-1Mx32-k2..64",
    "em/diag-blobs-100kx40-k32",
    "linkage/ward-10kx40",
    "dbscan/mixture-200kx5",
    "hdbscan/mixture-200kx5",
    "boosting/5kx100-10-classes",
    "scalers/StandardScaler-2Mx5",
    "scalers/MinMaxScaler-100kx300",
    "commands/cluster-k7-2kx20",
}
