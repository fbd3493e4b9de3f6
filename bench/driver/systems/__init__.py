"""Every system that can be measured, in the order in which they run."""

from .base import System
from .hadoop import Hdfs, Yarn
from .limits import Disk, Scripts
from .local import DuckDb, GnuGrep, Spark
from .moosefs import MooseFs
from .quern import Quern
from .quern_tls import Tls
from .seaweedfs import SeaweedFs

SYSTEMS: dict[str, type[System]] = {
    system.__name__.lower(): system
    for system in (Quern, Tls, DuckDb, GnuGrep, Spark, Scripts, Disk, SeaweedFs, MooseFs, Hdfs, Yarn)
}
