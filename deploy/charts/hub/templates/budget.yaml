{{- if and .Values.disruptionBudget.enabled (gt (int .Values.replicas) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "hub.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # While the database is away no replica is ready, and that must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hub.selector" . | nindent 6 }}
{{- end }}
