# The smallest ManifestWork. Its namespace on the hub is the name of the cluster:
#
#   kubectl apply -f work-hello.yaml -n c1
#   kubectl wait manifestwork/hello -n c1 --for=condition=Healthy
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: hello
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: hello, namespace: default}
        data:
          greeting: Hello from the hub
