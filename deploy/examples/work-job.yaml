# Runs a Job once. An hour after it completes, the hub deletes the work, and the Job with it:
#
#   roadstead apply -f work-job.yaml --cluster c1 --wait
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: report
spec:
  workload:
    manifests:
      - apiVersion: batch/v1
        kind: Job
        metadata: {name: report, namespace: default}
        spec:
          backoffLimit: 2
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: report
                  image: busybox:1.37
                  command: [echo, All is well]
  manifestConfigs:
    - resourceIdentifier: {group: batch, resource: jobs, namespace: default, name: report}
      conditionRules:
        - {condition: Complete, type: WellKnownConditions}
  deleteOption:
    propagationPolicy: Foreground
    ttlSecondsAfterFinished: 3600
