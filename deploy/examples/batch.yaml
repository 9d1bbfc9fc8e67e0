# A queue with a quota, and a job in it. The job starts on a cluster where all of its pods fit:
#
#   roadstead apply -f batch.yaml
#   roadstead queue
#   roadstead wait appwrapper/pi -n research
apiVersion: roadstead.dev/v1alpha1
kind: Queue
metadata:
  name: research
spec:
  namespaces: [research]
  quota: {cpu: 8, memory: 16Gi, nvidia.com/gpu: 4}
  preemption: LowerPriority
  createNamespace: true
---
apiVersion: workload.codeflare.dev/v1beta1
kind: AppWrapper
metadata:
  name: pi
  namespace: research
spec:
  priority: 5
  resources:
    GenericItems:
      - generictemplate:
          apiVersion: batch/v1
          kind: Job
          metadata: {name: pi}
          spec:
            parallelism: 2
            completions: 2
            template:
              spec:
                restartPolicy: Never
                containers:
                  - name: pi
                    image: perl:5.40
                    command: [perl, -Mbignum=bpi, -wle, print bpi(500)]
                    resources:
                      requests: {cpu: 500m, memory: 128Mi}
