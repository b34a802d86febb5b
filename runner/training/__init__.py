"""One loop, and three trainers that differ in where their batches come from."""

from runner.training.callbacks import Callback, Run
from runner.training.offline import OfflineTrainer
from runner.training.offpolicy import OffPolicyTrainer
from runner.training.onpolicy import OnPolicyTrainer

__all__ = ["Callback", "OffPolicyTrainer", "OfflineTrainer", "OnPolicyTrainer", "Run"]
