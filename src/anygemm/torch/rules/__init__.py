"""What a block does with each of PyTorch's ops. Importing a topic's file registers its rules."""

from . import convolutions as convolutions
from . import decompositions as decompositions
from . import elementwise as elementwise
from . import moves as moves
from . import products as products
from . import ranks as ranks
from . import reductions as reductions
from . import scatters as scatters
