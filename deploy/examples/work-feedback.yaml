# Reports values from a live Deployment to the hub, and leaves its replica count to an autoscaler
# or an operator:
#
#   roadstead apply -f work-feedback.yaml --cluster c1 --wait
#   roadstead describe manifestwork feedback --cluster c1
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: feedback
spec:
  workload:
    manifests:
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: idle, namespace: default}
        spec:
          replicas: 1
          selector:
            matchLabels: {app: idle}
          template:
            metadata:
              labels: {app: idle}
            spec:
              containers:
                - name: pause
                  image: registry.k8s.io/pause:3.10
  manifestConfigs:
    - resourceIdentifier: {group: apps, resource: deployments, namespace: default, name: idle}
      feedbackRules:
        - type: WellKnownStatus
        - type: JSONPaths
          jsonPaths:
            - name: available
              path: .status.conditions[?(@.type=="Available")].status
      updateStrategy:
        type: ServerSideApply
        serverSideApply:
          ignoreFields:
            - condition: OnSpokePresent
              jsonPaths: [.spec.replicas]
