# One application on every cluster that is not labelled `env=dev`, a few clusters at a time, and
# taken back if it fails:
#
#   roadstead apply -f rollout.yaml --wait
#   roadstead describe placement greeter
#   roadstead rollout status greeter
#   roadstead health manifestworkreplicaset/greeter
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata:
  name: global
spec:
  clusterSet: global
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: greeter
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchExpressions:
            - {key: env, operator: NotIn, values: [dev]}
---
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: greeter
spec:
  placementRefs:
    - name: greeter
      rolloutStrategy:
        type: Progressive
        progressive:
          maxConcurrency: 25%
          minSuccessTime: 2s
          progressDeadline: 10m
  roadstead:
    rollback: {policy: Automatic}
    substitute: true
    overrides:
      - clusterSelector:
          labelSelector:
            matchLabels: {size: large}
        patches:
          - target: {kind: Deployment, name: greeter}
            merge: {spec: {replicas: 3}}
  manifestWorkTemplate:
    roadstead:
      createNamespace: greeter
    workload:
      manifests:
        - apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: greeter
            namespace: greeter
          spec:
            replicas: 1
            selector:
              matchLabels: {app: greeter}
            template:
              metadata:
                labels: {app: greeter}
              spec:
                containers:
                  - name: greeter
                    image: nginxinc/nginx-unprivileged:1.29-alpine
                    env:
                      - {name: CLUSTER, value: "${cluster.name}"}
                    readinessProbe:
                      httpGet: {path: /, port: 8080}
