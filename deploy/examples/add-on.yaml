# An add-on on every cluster that is not labelled `env=dev`. Each copy gets a kubeconfig for the hub,
# and a change to the template or the config goes out a few clusters at a time:
#
#   roadstead apply -f add-on.yaml --wait
#   roadstead addon list
#   roadstead addon status beacon
#   roadstead rollout history addon/beacon
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata:
  name: global
  namespace: add-ons
spec:
  clusterSet: global
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: beacon
  namespace: add-ons
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchExpressions:
            - {key: env, operator: NotIn, values: [dev]}
---
apiVersion: addon.open-cluster-management.io/v1beta1
kind: AddOnDeploymentConfig
metadata:
  name: beacon
  namespace: add-ons
spec:
  customizedVariables:
    - {name: GREETING, value: hello}
---
apiVersion: addon.open-cluster-management.io/v1beta1
kind: AddOnTemplate
metadata:
  name: beacon
spec:
  addonName: beacon
  registration:
    - type: KubeClient
  agentSpec:
    workload:
      manifests:
        - apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: beacon
            namespace: beacon
          spec:
            selector:
              matchLabels: {app: beacon}
            template:
              metadata:
                labels: {app: beacon}
              spec:
                containers:
                  - name: beacon
                    image: nginxinc/nginx-unprivileged:1.29-alpine
                    env:
                      - {name: MESSAGE, value: "{{GREETING}} from {{CLUSTER_NAME}}"}
                    readinessProbe:
                      httpGet: {path: /, port: 8080}
---
apiVersion: addon.open-cluster-management.io/v1beta1
kind: ClusterManagementAddOn
metadata:
  name: beacon
spec:
  defaultConfigs:
    - {group: addon.open-cluster-management.io, resource: addontemplates, name: beacon}
    - {group: addon.open-cluster-management.io, resource: addondeploymentconfigs, namespace: add-ons, name: beacon}
  installStrategy:
    type: Placements
    placements:
      - namespace: add-ons
        name: beacon
        rolloutStrategy:
          type: Progressive
          progressive: {maxConcurrency: 25%, minSuccessTime: 2s}
