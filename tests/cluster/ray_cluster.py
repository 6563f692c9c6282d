"""A program that runs a Ray head on loopback, with its dashboard on the port in the first argument.

It prints the head's address. Then each line of input is a JSON request, and gets one line of JSON in response:
`{"cache": DIRECTORY}` adds a worker node and returns its short ID, and `{"kill": ID}` kills that node.
"""

import json
import os
import sys

from ray.cluster_utils import Cluster

response_file = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
head_options = {
    "num_cpus": 0,
    "node_ip_address": "127.0.0.1",
    "include_dashboard": True,
    "dashboard_host": "127.0.0.1",
    "dashboard_port": int(sys.argv[1]),
    "dashboard_agent_listen_port": 0,  # another Ray cluster on this machine may use the default port
}
cluster = Cluster(initialize_head=True, head_node_args=head_options, enable_token_auth=True)
print(json.dumps(cluster.address), file=response_file)
worker_nodes = {}
for request in map(json.loads, sys.stdin):
    if "kill" in request:
        cluster.remove_node(worker_nodes.pop(request["kill"]), allow_graceful=False)
        print("null", file=response_file)
    else:
        os.environ["ORCHESTRATOR_CACHE"] = request["cache"]
        node = cluster.add_node(num_cpus=2, num_gpus=1, node_ip_address="127.0.0.1")
        worker_nodes[node.node_id[:8]] = node
        print(json.dumps(node.node_id[:8]), file=response_file)
