"""Work on the partitions of Dask data frames. Dask is imported only once one of its frames has been given."""

from sksurvjm.partitions._frames import (
    as_dask as as_dask,
    emptied as emptied,
    first_of as first_of,
    gathered as gathered,
    is_partitioned as is_partitioned,
    partitions_of as partitions_of,
    stacked as stacked,
    take_partitioned as take_partitioned,
)
from sksurvjm.partitions._parts import Parts as Parts, plus as plus
from sksurvjm.partitions._refusal import refuse as refuse, refuse_caller as refuse_caller
from sksurvjm.partitions._sums import (
    Tally as Tally,
    condensed as condensed,
    spanning_rows as spanning_rows,
    tally_columns as tally_columns,
)
