image:
  # No image is published. Build one with deploy/Dockerfile, and name it here.
  repository: localhost/roadstead-agent
  # The chart's appVersion if empty.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The hub's address for agents. The default suits a hub on this same cluster.
hubUrl: https://roadstead-hub.roadstead.svc:7444
# This cluster's name on the hub.
clusterName: local-cluster
# From `roadstead join-token create --cluster NAME`. Needed only until the agent has joined.
token: ""
# In place of `token`: a Secret whose entry `token` has it.
existingSecret: ""

# One replica leads, and the others stand by.
replicas: 1

# If not empty, the agent works only in these namespaces, which must exist, and gets Roles there in
# place of cluster-admin.
onlyNamespaces: []
rbac:
  # False leaves it to you to grant the agent's ServiceAccount its rights.
  create: true

# False keeps pods' logs on this cluster: the agent refuses `roadstead logs` and the dashboard.
podLogs: true

proxy:
  # For the connection to the hub, such as http://proxy.example.com:3128.
  httpsProxy: ""
  # Hosts to reach directly. This cluster's API server always is.
  noProxy: []

monitoring:
  # For the ServiceMonitor, if your Prometheus selects by label.
  labels: {}
  serviceMonitor:
    # Needs the Prometheus Operator.
    enabled: false
    # Prometheus' own if empty.
    interval: ""

# More flags and variables for roadstead-agent.
extraArgs: []
extraEnv: []
# More files, such as a private CA that SSL_CERT_FILE names.
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 1Gi}

# Both meet the restricted Pod Security profile. Where the platform assigns user IDs, set the
# numbers to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
fullnameOverride: ""
