# The names that __init__.py offers lazily.
from exitgate import addon as addon
from exitgate.api import Explanation as Explanation
from exitgate.api import GateServer as GateServer
from exitgate.api import LoadedPolicy as LoadedPolicy
from exitgate.api import load_policy as load_policy
from exitgate.api import read_log as read_log
from exitgate.api import serve as serve
from exitgate.audit.requests import LoggedRequest as LoggedRequest
from exitgate.errors import StartError as StartError
from exitgate.errors import UserError as UserError
from exitgate.job_api import Jobs as Jobs
from exitgate.job_api import JobStatus as JobStatus
from exitgate.job_api import StartedJob as StartedJob
from exitgate.policy.loader import PolicyError as PolicyError
from exitgate.process import CompletedRun as CompletedRun
from exitgate.process import run as run

__version__: str
