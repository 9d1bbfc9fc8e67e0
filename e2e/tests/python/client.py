"""Uses a hub through the official Kubernetes client, then prints events up to the work "last"."""

import sys
import time

import urllib3
from kubernetes import client, config, dynamic, watch

GROUP = "work.open-cluster-management.io"
WORKS = (GROUP, "v1", "c1", "manifestworks")

config.load_kube_config(sys.argv[1])
api = client.CustomObjectsApi()
assert "roadstead" in client.VersionApi().get_code().git_version

manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}
work = {
    "apiVersion": f"{GROUP}/v1",
    "kind": "ManifestWork",
    "metadata": {"name": "web"},
    "spec": {"workload": {"manifests": [manifest]}},
}
created = api.create_namespaced_custom_object(*WORKS, work)
assert created["status"]["health"]["reason"] == "NotApplied"
api.patch_namespaced_custom_object(*WORKS, "web", {"metadata": {"labels": {"env": "prod"}}})
try:
    api.replace_namespaced_custom_object(*WORKS, "web", created)
    sys.exit("a stale replace was accepted")
except client.ApiException as error:
    assert error.status == 409

discovered = dynamic.DynamicClient(client.ApiClient(), cache_file=f"{sys.argv[1]}.discovery")
resource = discovered.resources.get(api_version=f"{GROUP}/v1", kind="ManifestWork")
assert [item.metadata.name for item in resource.get(label_selector="env=prod").items] == ["web"]
api.delete_namespaced_custom_object(*WORKS, "web")

listed = api.list_namespaced_custom_object(*WORKS)
assert listed["items"] == []
version = listed["metadata"]["resourceVersion"]
print("watching", flush=True)
while True:
    try:
        for event in watch.Watch().stream(api.list_namespaced_custom_object, *WORKS, resource_version=version):
            metadata = event["object"]["metadata"]
            version = metadata["resourceVersion"]
            print(event["type"], metadata["name"], flush=True)
            if metadata["name"] == "last":
                sys.exit(0)
    except urllib3.exceptions.HTTPError:
        time.sleep(0.1)
