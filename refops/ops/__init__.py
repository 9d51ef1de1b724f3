"""The operators. Each is a frozen descriptor, built from keyword fields and called on its operands."""

from refops.ops.activation import *
from refops.ops.blocks import *
from refops.ops.conversion import *
from refops.ops.convolution import *
from refops.ops.core import rules as rules
from refops.ops.core.operator import Batch as Batch
from refops.ops.core.operator import Check as Check
from refops.ops.core.operator import Mover as Mover
from refops.ops.core.operator import Operator as Operator
from refops.ops.detection import *
from refops.ops.elementwise import *
from refops.ops.indexing import *
from refops.ops.lstm import *
from refops.ops.matmul import *
from refops.ops.normalization import *
from refops.ops.pooling import *
from refops.ops.recurrence import *
from refops.ops.reduction import *
from refops.ops.selection import *
from refops.ops.shaping import *
from refops.ops.slicing import *
from refops.ops.summation import *
