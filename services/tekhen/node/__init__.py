"""Wires a log, the store and the three services into a running node."""

from tekhen.node.config import NodeConfig, StartError
from tekhen.node.lifecycle import Node, run_node
from tekhen.node.offline import back_up, check_code, erase, load_stored

__all__ = ["Node", "NodeConfig", "StartError", "back_up", "check_code", "erase", "load_stored", "run_node"]
