# The public names, which dclust/lazy_names.py imports on first use. `X as X` marks a name as exported.

from dclust import metrics as metrics
from dclust import plot as plot
from dclust.algorithms.affinity_propagation.affinity_propagation import (
    AffinityPropagation as AffinityPropagation,
)
from dclust.algorithms.agglomerative.agglomerative import AgglomerativeClustering as AgglomerativeClustering
from dclust.algorithms.choose_k.choose_k import choose_k as choose_k
from dclust.algorithms.density.dbscan import DBSCAN as DBSCAN
from dclust.algorithms.embedding.tsne import TSNE as TSNE
from dclust.algorithms.filling.gap_filler import GapFiller as GapFiller
from dclust.algorithms.kmeans.isodata import ISODATA as ISODATA
from dclust.algorithms.kmeans.kmeans import KMeans as KMeans
from dclust.algorithms.kmeans.minibatch import MiniBatchKMeans as MiniBatchKMeans
from dclust.algorithms.mixture.gaussian_mixture import GaussianMixture as GaussianMixture
from dclust.algorithms.pca.pca import PCA as PCA
from dclust.algorithms.preprocessing.anomaly import Anomaly as Anomaly
from dclust.algorithms.preprocessing.feature_weights import FeatureWeights as FeatureWeights
from dclust.algorithms.preprocessing.log_transformer import LogTransformer as LogTransformer
from dclust.algorithms.preprocessing.minmax_scaler import MinMaxScaler as MinMaxScaler
from dclust.algorithms.preprocessing.normalizer import Normalizer as Normalizer
from dclust.algorithms.preprocessing.quantile_clipper import QuantileClipper as QuantileClipper
from dclust.algorithms.preprocessing.standard_scaler import StandardScaler as StandardScaler
from dclust.algorithms.som.som import SelfOrganizingMap as SelfOrganizingMap
from dclust.algorithms.spectral.kernel_kmeans import KernelKMeans as KernelKMeans
from dclust.algorithms.spectral.spectral import SpectralClustering as SpectralClustering
from dclust.data.table.opening import open_table as open_table
from dclust.data.table.table import Table as Table
from dclust.errors import ClusterError as ClusterError
from dclust.errors import DamagedRunError as DamagedRunError
from dclust.errors import DclustWarning as DclustWarning
from dclust.errors import InputChangedError as InputChangedError
from dclust.errors import InputError as InputError
from dclust.errors import OutputBusyError as OutputBusyError
from dclust.errors import RunCancelledError as RunCancelledError
from dclust.errors import RunTimeoutError as RunTimeoutError
from dclust.service.control import cancel as cancel
from dclust.service.control import logs as logs
from dclust.service.control import runs as runs
from dclust.service.control import status as status
from dclust.service.control import wait as wait
from dclust.service.exporting.export import export as export
from dclust.service.runner import run as run
from dclust.service.store.model import Model as Model
from dclust.service.store.model import load_model as load_model
from dclust.service.store.record import Run as Run
from dclust.service.store.result_reader import open_result as open_result
from dclust.service.submission import submit as submit
from dclust.service.upkeep import pin as pin
from dclust.service.upkeep import promote as promote
from dclust.service.upkeep import verify as verify

__version__: str
