"""What a block does with each of PyTorch's ops. Importing a topic's file registers its rules."""

from . import backward as backward
from . import channel_norms as channel_norms
from . import convolutions as convolutions
from . import decompositions as decompositions
from . import elementwise as elementwise
from . import grids as grids
from . import lists as lists
from . import losses as losses
from . import moves as moves
from . import pooling as pooling
from . import products as products
from . import random as random
from . import ranks as ranks
from . import recurrences as recurrences
from . import reductions as reductions
from . import resizing as resizing
from . import scatters as scatters
from . import unfolding as unfolding

# isort: split
# These add rare cases, such as float64, to ops of the files above, whose rules are tried first.
from . import complexes as complexes
from . import contractions as contractions
from . import fourier as fourier
from . import functions as functions
from . import ranges as ranges
from . import scans as scans
from . import statistics as statistics
from . import tallies as tallies
